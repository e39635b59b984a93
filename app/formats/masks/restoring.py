"""Puts what was hidden back into a value that someone has edited without seeing it."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from lxml import etree

from metroline.core.redaction import HIDDEN
from metroline.formats.masks.masker import Masker, document_of, text_of


class CannotRestore(ValueError):
    pass


def restored(masker: Masker, original: str, edited: str) -> str:
    """A field that was hidden stays as it was, unless the edit gives it a new value."""
    if edited == (masker.value(original) or HIDDEN):
        return original
    old, new = document_of(original), document_of(edited)
    if old is None or new is None or etree.iselement(old) != etree.iselement(new):
        return str(restored_text(original, "", edited))
    shown = masker.hidden_in(old)
    if text_of(shown) == text_of(old):
        return edited
    return text_of((_xml if etree.iselement(old) else _json)(old, shown, new))


def restored_text(old: Any, shown: Any, new: Any) -> Any:
    if new == shown and HIDDEN in _spelling(new):
        return old
    if HIDDEN in _spelling(new) and HIDDEN not in _spelling(old):
        raise CannotRestore(
            f"It has {HIDDEN} where that stands for nothing. Leave each hidden part where it "
            "was, or type all of its value."
        )
    return new


def _spelling(content: Any) -> str:
    return content if isinstance(content, str) else text_of(content)


def _json(old: Any, shown: Any, new: Any) -> Any:
    if isinstance(shown, dict) and isinstance(new, dict):
        left_out = {name: old[name] for name, one in shown.items() if one == HIDDEN}
        kept = {name: _json(old.get(name), shown.get(name), one) for name, one in new.items()}
        return kept | {name: one for name, one in left_out.items() if name not in kept}
    if isinstance(shown, list) and isinstance(new, list) and shown != old:
        return _items(old, shown, new, _json)
    return restored_text(old, shown, new)


def _items(old: list[Any], shown: list[Any], new: list[Any], restore: Callable[..., Any]) -> Any:
    """Only its place tells which item is which, and one must not get another's IBAN."""
    before, after = list(map(_spelling, shown)), list(map(_spelling, new))
    if not any(HIDDEN in text for text in after) and len(new) != len(shown):
        return new
    known = set(before)
    if len(after) != len(before) or any(
        text != was and text in known for text, was in zip(after, before, strict=True)
    ):
        raise CannotRestore(
            "It adds, removes or moves items of a list that has hidden fields, so it is not known "
            "which of those belongs where. Change the items in their places."
        )
    return [restore(*three) for three in zip(old, shown, new, strict=True)]


def _is_hidden_whole(element: Any) -> bool:
    return element.text == HIDDEN and not len(element) and not element.attrib


def _xml(old: Any, shown: Any, new: Any) -> Any:
    """Changes `new`, and returns it."""
    if _is_hidden_whole(shown) and _is_hidden_whole(new):
        new.text, new[:] = old.text, [deepcopy(child) for child in old]
        new.attrib.update(old.attrib)
        return new
    new.text = restored_text(old.text, shown.text, new.text)
    new.tail = restored_text(old.tail, shown.tail, new.tail)
    for name in {*new.attrib, *(name for name, text in shown.attrib.items() if text == HIDDEN)}:
        new.set(name, restored_text(old.get(name), shown.get(name), new.get(name, HIDDEN)))
    olds, showns, news = map(_children_by_tag, (old, shown, new))
    for tag in [*showns, *(news.keys() - showns.keys())]:
        if not news[tag]:
            pairs = zip(olds[tag], showns[tag], strict=True)
            new.extend(deepcopy(one) for one, seen in pairs if _is_hidden_whole(seen))
        elif any(HIDDEN in text_of(one) for one in showns[tag]):
            _items(olds[tag], showns[tag], news[tag], _xml)
        else:
            for one in news[tag]:
                restored_text(None, None, one)
    return new


def _children_by_tag(element: Any) -> dict[Any, list[Any]]:
    children = defaultdict(list)
    for child in element:
        children[child.tag].append(child)
    return children
