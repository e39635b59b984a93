"""The methods that a template may call, as in `key.split('-')`. None changes the message."""

from typing import Any

from jinja2.sandbox import modifies_known_mutable

from metroline.core.limits import check_room, track, try_in_a_child
from metroline.flow.templates.fields import TemplateFailed, defined, kind_of, look_up, quoting
from metroline.flow.templates.numbers import format_braces
from metroline.flow.templates.sizes import METHOD_SIZES, OwnDict, OwnList, is_slow_search, size_of

#: The size of what these make does not depend on their owner's.
_REFUSED = ("to_bytes", "fromkeys")
#: These can compare each character of their owner with each of their argument.
_QUADRATIC = ("lstrip", "rfind", "rindex", "rpartition", "rsplit", "rstrip", "strip")


def call_method(owner: Any, name: str, source: str, /, *arguments: Any, **options: Any) -> Any:
    method = None if name[0] == "_" or name in _REFUSED else getattr(defined(owner), name, None)
    if not callable(method):
        if not callable(method := look_up(owner, name, source)) or not defined(method):
            raise TemplateFailed(f"{source}() cannot be called on {kind_of(owner)}")
    elif modifies_known_mutable(owner, name):
        if not isinstance(owner, OwnList | OwnDict):
            raise TemplateFailed(
                f"{source}() would change data in place, which only later templates would see. "
                "Change the message in a `value` or `set` step, or with message.replace in Python"
            )
        owner.size += size_of([arguments, options])
        check_room(owner.size)
    try:
        if isinstance(owner, str) and name in ("format", "format_map"):
            return format_braces(owner, arguments, options if name == "format" else arguments[0])
        if isinstance(owner, str | bytes) and name in METHOD_SIZES:
            check_room(METHOD_SIZES[name](owner, *arguments, **options))
        if name in _QUADRATIC and is_slow_search(owner, *arguments, *options.values()):
            try_in_a_child(lambda: method(*arguments, **options))
        found = method(*arguments, **options)
    except (TypeError, ValueError, LookupError) as error:
        raise quoting(f"the method {name} failed: {{}}", error) from None
    return track(found)
