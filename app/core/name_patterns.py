"""The names of flows or lines that something is limited to, such as `sales-*`."""

from fnmatch import fnmatchcase

#: None stands for every name.
Patterns = tuple[str, ...] | None


def matches(patterns: Patterns, name: str | None) -> bool:
    """What belongs to no flow has no name, and so matches only where there is no limit."""
    return patterns is None or any(name and fnmatchcase(name, one) for one in patterns)
