"""How a statement can fail."""

from metroline.core.errors import Failure


class StatementFailed(Failure):
    pass


class ConstraintViolated(Failure):
    retryable = False


class ValueRefused(Failure):
    retryable = False


class TooManyRows(Failure):
    pass


class DatabaseUnavailable(Failure):
    """Several in a row are an outage. One alone may be its statement's fault."""


class DatabaseDown(DatabaseUnavailable):
    """No statement would have done better."""
