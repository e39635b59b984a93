"""What the engine's user may do. A query does not tell: it leaves out what she may not read."""

from collections.abc import Collection, Iterable

from metroline.connectors.engine.failures import BadCredentials, MissingRight
from metroline.connectors.engine.rest import PAGE, Rest

MOST_DEFINITIONS = 200
ANY = "*"
_RESOURCES = {"ProcessDefinition": "6", "Task": "7", "ProcessInstance": "8"}
#: Rights on a definition, each with the right on all instances or tasks that can stand for it.
_INSTEAD = {
    "UPDATE_INSTANCE": ("UPDATE", "ProcessInstance"),
    "READ_INSTANCE": ("READ", "ProcessInstance"),
    "READ_TASK": ("READ", "Task"),
}
_FOR_CALLS = {
    "correlateMessage": "UPDATE_INSTANCE",
    "startProcess": "CREATE_INSTANCE",
    "byBusinessKey": "READ_INSTANCE",
    "getUserTaskInfo": "READ_TASK",
}


class Rights:
    """As they are at one moment. Make it only once the engine has accepted the login."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._answers: dict[tuple[str, str, str], bool] = {}
        self._keys: list[str] = []

    async def lacking_for(self, calls: Collection[str]) -> list[str]:
        """Nothing says which processes a script will meet, so a right on any of them will do."""
        lacking = []
        for call, right in _FOR_CALLS.items():
            if call in calls and not await self._granted_on(right):
                lacking.append(f"{_lacks(right, await self._definitions())}, which {call} needs")
        if "startProcess" in calls:
            if not await self._has("CREATE", "ProcessInstance", ANY):
                lacking.append("lacks CREATE on ProcessInstance *, which startProcess needs")
            keys = await self._granted_on("CREATE_INSTANCE")
            if keys and not set(keys) & set(await self._granted_on("READ")):
                lacking.append(f"{_lacks('READ', keys)}, which startProcess needs")
        return lacking

    async def lacking_for_once(self) -> list[str]:
        """On each process that she may wake or start."""
        woken = await self._granted_on("UPDATE_INSTANCE")
        changed = sorted({*woken, *await self._granted_on("CREATE_INSTANCE")})
        readable = await self._granted_on("READ_INSTANCE")
        lacking = {
            "READ_INSTANCE": [key for key in woken if key not in readable],
            # Asked for each, since what is granted on all can be revoked on one.
            "READ_HISTORY": [
                key
                for key in changed
                if not await self._has("READ_HISTORY", "ProcessDefinition", key)
            ],
        }
        return [_lacks(right, keys) for right, keys in lacking.items() if keys]

    async def _granted_on(self, right: str) -> list[str]:
        keys = await self._definitions()
        if await self._has(right, "ProcessDefinition", ANY) or (
            right in _INSTEAD and await self._has(*_INSTEAD[right], ANY)
        ):
            return keys
        return [key for key in keys if await self._has(right, "ProcessDefinition", key)]

    async def _has(self, right: str, resource: str, name: str) -> bool:
        if (asked := (right, resource, name)) not in self._answers:
            query = {"permissionName": right, "resourceName": resource, "resourceId": name}
            try:
                answer = await self._rest.get(
                    "authorization", "check", resourceType=_RESOURCES[resource], **query
                )
            except MissingRight:
                raise
            except BadCredentials:  # An engine with no login knows no user, and allows all.
                answer = {"authorized": True}
            self._answers[asked] = answer["authorized"]
        return self._answers[asked]

    async def _definitions(self) -> list[str]:
        """The keys that she can find, or else the one that stands for all."""
        if not self._keys:
            keys: set[str | None] = set()
            query = {"latestVersion": "true", "sortBy": "key", "sortOrder": "asc"}
            for first in range(0, MOST_DEFINITIONS, PAGE):
                page = await self._rest.list(
                    "process-definition", most=PAGE, firstResult=str(first), **query
                )
                keys.update(one["key"] for one in page)
                if len(page) < PAGE:
                    break
            if not keys:  # Waking needs no right to read the definition.
                running = await self._rest.list("process-instance")
                past = await self._rest.list("history", "process-instance")
                keys.update(one.get("definitionKey") for one in running)
                keys.update(one["processDefinitionKey"] for one in past)
            self._keys = sorted(filter(None, keys)) or [ANY]
        return self._keys


def _lacks(right: str, keys: Iterable[str]) -> str:
    names = list(keys)
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return f"lacks {right} on ProcessDefinition {', '.join(names[:5])}{more}"
