"""Why a message could not be handled, or a command could not be carried out."""

import traceback

from metroline.core.redaction import redact, redact_echo


class Failure(Exception):
    """A cause that is fit to show to an administrator, in the log and on a dead letter.

    Its texts hold no secret that this process knows.
    """

    #: False if another attempt cannot help, so a consumer sends the record straight to its DLT.
    retryable = True
    #: True if this happens in normal operation, and so deserves no warning.
    expected = False
    #: True if the step may have had its effect, so that even a blocked trigger waits for a person.
    must_not_repeat = False

    def __init__(self, message: str = "", *, type: str = "", trace: str = "") -> None:
        message = redact(str(message))
        super().__init__(message)
        self.message = message
        self.type = redact(type) if type else self.__class__.__name__
        self.trace = trace and redact(trace)
        #: The flow names the step as the failure passes through it.
        self.step = ""
        #: The message without whatever it quotes from the payload.
        self.discreet = message

    @staticmethod
    def of(error: BaseException) -> "Failure":
        """The text of any other exception can quote anything, so the log gets only its place."""
        if isinstance(error, Failure):
            return error
        kind = type(error).__name__
        trace = redact_echo("".join(traceback.format_exception(error)))
        failure = Failure(f"{kind}: {redact_echo(str(error))}", type=kind, trace=trace)
        frame = traceback.extract_tb(error.__traceback__)[-1]
        failure.discreet = f"{kind} at {frame.filename}:{frame.lineno}"
        return failure

    def add_context(self, text: str) -> None:
        text = redact(text)
        self.message, self.discreet = f"{text}: {self.message}", f"{text}: {self.discreet}"
        self.args = (self.message,)

    def add_advice(self, text: str) -> None:
        text = redact(text)
        self.message, self.discreet = self.message + text, self.discreet + text
        self.args = (self.message,)

    def describe(self, *, sensitive: bool = True) -> str:
        text = (self.message if sensitive else redact(self.discreet)) or self.type
        return f"step {self.step}: {text}" if self.step else text


class UndecodableValue(Failure):
    retryable = False


class MessageNotReadyToProcessException(Failure):
    """The message came too early. It is tried again, and that is logged as normal operation."""

    expected = True


class MessageRejectedException(Failure):
    """No other attempt can help. A consumer sends the message straight to its DLT."""

    retryable = False


class Interrupted(Exception):
    """Not the message's fault, so it is no Failure, and no script can catch it."""


class InDoubt(Interrupted):
    """An `at-most-once` call may have arrived. Only an operator can say what is to be done."""


class UsageError(Exception):
    """Ends a command with its text and no traceback, because the user can mend it."""

    exit_status = 2


class CommandFailed(UsageError):
    """The command was right, but a check or an operation failed."""

    exit_status = 1
