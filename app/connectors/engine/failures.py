"""The cases that the engine's replies are sorted into. Scripts see these names as `error.name`."""

from metroline.core.errors import Failure, MessageNotReadyToProcessException


class ProcessFinished(Failure):
    pass


class ProcessSuspended(Failure):
    pass


class UnknownProcess(Failure):
    pass


class VariableTooLong(Failure):
    pass


class WrongVariable(Failure):
    pass


class BadCredentials(Failure):
    pass


class MissingRight(BadCredentials):
    """Scripts know a 403 by the same name as a 401."""

    def __init__(self, message: str) -> None:
        super().__init__(message, type="BadCredentials")


class EngineDown(Failure):
    pass


class ConnectionClosed(EngineDown):
    """The engine had most likely closed it before our request arrived."""

    def __init__(self, message: str) -> None:
        super().__init__(message, type="EngineDown")


class EngineRefused(Failure):
    pass


def not_woken(instance: str, name: str, state: str | None) -> Failure:
    """Why an instance in this state, as its history names it, did not take a message."""
    match state:
        case None:
            return UnknownProcess(f"the engine knows no process instance {instance}")
        case "ACTIVE":
            text = f"the process instance {instance} is not waiting for {name} yet"
            return MessageNotReadyToProcessException(text)
        case "SUSPENDED":
            return ProcessSuspended(f"the process instance {instance} is suspended")
    return ProcessFinished(f"the process instance {instance} has already finished ({state})")
