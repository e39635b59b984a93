"""All that one user may see and do."""

from collections.abc import Iterable
from typing import NamedTuple, get_args

import msgspec

from metroline.config.web import Permission, Role
from metroline.core.name_patterns import Patterns, matches

_ROLES: tuple[Role, ...] = get_args(Role)


class Scope(NamedTuple):
    flows: Patterns = None
    lines: Patterns = None

    @property
    def is_limited(self) -> bool:
        return self.flows is not None

    def has_flow(self, name: str | None) -> bool:
        return matches(self.flows, name)

    def has_line(self, name: str | None) -> bool:
        return matches(self.lines, name)


class Rights(msgspec.Struct, frozen=True):
    """Each role has a scope of its own, since one group may let her act and another only look."""

    role: Role
    scopes: dict[Role, Scope]
    revealing: Scope = Scope((), ())

    @classmethod
    def of(cls, permissions: Iterable[Permission]) -> "Rights":
        every = sorted(permissions, key=lambda one: _ROLES.index(one.role))
        scopes = {
            role: _joined(one for one in every if one.role in _ROLES[rank:])
            for rank, role in enumerate(_ROLES)
        }
        return cls(every[-1].role, scopes, _joined(one for one in every if one.reveal))

    @property
    def may_reveal(self) -> bool:
        return self.revealing != Scope((), ())

    def has_role(self, role: Role) -> bool:
        return _ROLES.index(self.role) >= _ROLES.index(role)


def _joined(permissions: Iterable[Permission]) -> Scope:
    flows, lines = list[str](), list[str]()
    for one in permissions:
        if one.flows is None and one.lines is None:
            return Scope()
        flows += map(str, one.flows or ())
        lines += map(str, one.lines or ())
    return Scope(tuple(flows), tuple(lines))
