"""The "Did you mean" of an error."""

from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_lowercase = {name.lower(): name for name in known}
    for match in get_close_matches(word := word.lower(), by_lowercase):
        # One slip changes much of a short word. Long ones must share more than a few letters.
        is_short = max(len(word), len(match)) <= 5
        is_cut = word.startswith(match) or match.startswith(word)
        if is_short or is_cut or SequenceMatcher(None, word, match).ratio() >= 0.8:
            return by_lowercase[match]
    return None


def suggest(word: str, known: Iterable[str]) -> str:
    known = list(known)
    if match := nearest(word, known):
        return f'Did you mean "{match}"?'
    return f"Choose from: {', '.join(known)}." if known else "None is declared."
