"""Masks the parts of a message as the API shows them, and keeps them through an edit."""

from collections.abc import Iterable
from typing import Protocol

from msgspec import UNSET

from metroline.core.redaction import HIDDEN
from metroline.formats.masks.masker import Mask, Masker
from metroline.formats.masks.restoring import restored, restored_text
from metroline.tables.browse import Bytes, Header


class Content(Protocol):
    """It may also have `headers`."""

    key: Bytes | None
    value: Bytes | None


def readable(part: Bytes | None) -> str | None:
    """None if it is null, or is no text."""
    texts = (part.decoded, part.text) if part else ()
    return next((text for text in texts if text is not UNSET), None)


def masker_for(mask: Mask, *messages: Content | None) -> Masker:
    masker = Masker(mask)
    for one in filter(None, messages):
        masker.learn(readable(one.key) or "")
        for header in getattr(one, "headers", ()):
            masker.learn_header(header.name, _leniently(header.value))
        text = readable(one.value)
        is_read = one.value is None or text == "" or (text is not None and masker.learn(text))
        masker.is_blind |= bool(mask.fields) and (not is_read or getattr(one, "too_large", False))
    masker.is_blind |= not any(messages)
    return masker


def hide_in(masker: Masker, message: Content) -> None:
    message.key = hidden_key(masker, message.key)
    message.value = _hidden_value(masker, message.value)
    for header in getattr(message, "headers", ()):
        header.value = _hidden_header(masker, header)


def searchable(message: Content) -> list[bytes]:
    """Its parts, once they are masked."""
    headers = getattr(message, "headers", ())
    parts = (message.key, message.value, *(header.value for header in headers))
    texts = [*map(_leniently, parts), *(header.name for header in headers)]
    return [text.encode() for text in texts]


def hidden_key(masker: Masker, key: Bytes | None) -> Bytes | None:
    """A key is seldom a document, and people look a message up by it. So it stays if it can."""
    text = readable(key)
    if text is not None and masker.learn(text):
        return _hidden_value(masker, key)
    if key and key.undecoded is not UNSET and masker.mask.fields:
        return _hidden_whole()
    return _unless_quoting(masker, key)


def _hidden_whole() -> Bytes:
    return Bytes(HIDDEN, masked="whole")


def _hidden_value(masker: Masker, value: Bytes | None) -> Bytes | None:
    if value is None or not masker.mask.fields:
        return _unless_quoting(masker, value)
    if (text := readable(value)) is None or (shown := masker.value(text)) is None:
        return _hidden_whole()
    if value.decoded is not UNSET:  # Its bytes can hold fields that its schema does not show.
        return Bytes(shown, decoded=shown, masked="fields")
    return value if shown == text else Bytes(shown, masked="fields")


def _hidden_header(masker: Masker, header: Header) -> Bytes | None:
    is_hidden = header.value and masker.hides_header(header.name)
    return _hidden_whole() if is_hidden else _unless_quoting(masker, header.value)


def _unless_quoting(masker: Masker, part: Bytes | None) -> Bytes | None:
    shown = masker.text(text := _leniently(part))
    return part if shown == text else Bytes(shown, masked="fields")


def _leniently(part: Bytes | None) -> str:
    return readable(part) or (bytes(part).decode(errors="replace") if part else "")


def kept_part(masker: Masker, old: Bytes | None, edited: Bytes | str | None) -> Bytes | str | None:
    """For a key or a value. It is `old` itself if nothing was changed. Raises CannotRestore."""
    new = edited if isinstance(edited, str) else readable(edited)
    if new is None or old is None:
        return edited
    if (original := readable(old)) is None:
        return old if new == HIDDEN else restored_text("", "", new)
    is_same = new == masker.text(original)
    text = original if is_same else restored(masker, original, new)
    return old if text == original else text


def kept_headers(masker: Masker, old: Iterable[Header], edited: list[Header]) -> list[Header]:
    """A hidden header stays, unless the edit gives it a new value. Raises CannotRestore."""
    hidden = [(one, shown) for one in old if (shown := _hidden_header(masker, one)) != one.value]
    kept = []
    for header in edited:
        pair = next((pair for pair in hidden if pair[0].name == header.name), None)
        if pair:
            hidden.remove(pair)
        if pair and readable(pair[1]) == readable(header.value):
            header = pair[0]
        else:
            restored_text("", "", readable(header.value))
        kept.append(header)
    return kept + [one for one, _ in hidden]
