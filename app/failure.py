"""Why a message could not be handled, or a command could not be carried out."""


class Failure(Exception):
    """A cause that is fit to show to an administrator, in the log and on a dead letter."""

    #: False if another attempt cannot help, so a consumer sends the record straight to its DLT.
    retryable = True
    #: True if this happens in normal operation, and so deserves no warning.
    expected = False

    def __init__(self, message: str, *, type: str = "", trace: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.type = type or self.__class__.__name__
        self.trace = trace
        #: The flow names the step as the failure passes through it.
        self.step = ""
        #: The message without whatever it quotes from the payload.
        self.discreet = message

    def describe(self, *, sensitive: bool = True) -> str:
        text = self.message if sensitive else self.discreet
        return f"step {self.step}: {text}" if self.step else text


class UndecodableValue(Failure):
    retryable = False


class Mistake(Exception):
    """Ends a command with its text and no traceback, because the user can mend it."""

    exit_status = 2


class CommandFailed(Mistake):
    """The command was right, but a check or an operation failed."""

    exit_status = 1
