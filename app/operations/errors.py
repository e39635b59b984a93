"""Why an operation is refused or has failed. The text tells its user what to do next."""


class OperationError(Exception):
    """Each kind has its status in the web layer."""


class InvalidInput(OperationError):
    pass


class Forbidden(OperationError):
    pass


class NotFound(OperationError):
    pass


class Conflict(OperationError):
    """What it was to change is not in the state that the user has seen."""


class Busy(OperationError):
    """This worker has too many of its kind under way."""


class Unavailable(OperationError):
    """Something that it needs does not answer, so it may work later."""


class InDoubt(Unavailable):
    """It may have been done, or may still be."""
