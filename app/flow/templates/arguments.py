"""Checks the arguments of our own filters at load, as far as they are constants."""

from inspect import signature

from jinja2 import nodes

from metroline.core.suggestions import suggest
from metroline.flow.templates.digests import DIGEST_ARGUMENTS, DIGEST_FILTERS
from metroline.flow.templates.fields import TemplateFailed
from metroline.flow.templates.regexes import REGEX_FILTERS, check_constants
from metroline.flow.templates.times import TIME_ARGUMENTS, TIME_FILTERS

CHECKED_FILTERS = TIME_FILTERS | REGEX_FILTERS | {"hmac": DIGEST_FILTERS["hmac"]}
_CHECKS = TIME_ARGUMENTS | DIGEST_ARGUMENTS


def check_arguments(node: nodes.Filter) -> None:
    """Raises a ValueError."""
    _, *parameters = signature(CHECKED_FILTERS[node.name]).parameters.values()
    names = [one.name for one in parameters]
    given = dict(zip(names, node.args, strict=False))
    given |= {str(pair.key): pair.value for pair in node.kwargs}
    for name in given:
        if name not in names:
            raise ValueError(f"{node.name} has no argument {name}. {suggest(name, names)}")
    for one in () if node.dyn_args or node.dyn_kwargs else parameters:
        if one.default is one.empty and one.name not in given:
            raise ValueError(f"{node.name} needs its {one.name}.")
    constants = {
        name: argument.value
        for name, argument in given.items()
        if isinstance(argument, nodes.Const) and argument.value is not None
    }
    try:
        if node.name in REGEX_FILTERS:
            check_constants(**constants)
        for name in sorted(constants.keys() & _CHECKS.keys()):
            _CHECKS[name](constants[name])
    except TemplateFailed as failure:
        raise ValueError(f"{node.name}: {failure}.") from None
