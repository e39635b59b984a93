"""For writing a file that a Document reads back."""

from metroline.config.document import _VARIABLE


def escape_variables(text: str) -> str:
    """What a file must say for a value to be this very text."""
    return _VARIABLE.sub(lambda match: f"${match[0]}", text)
