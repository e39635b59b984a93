"""The one way from a user to an operation: it checks her rights, and filters what she is shown."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

from msgspec import UNSET

from metroline.cluster.questions import Asker
from metroline.config.web import Role
from metroline.core.threads import in_thread
from metroline.formats.masks.restoring import CannotRestore
from metroline.operations.access.answers import AnswerFilter
from metroline.operations.access.messages import kept_headers, kept_part, masker_for
from metroline.operations.access.rights import Rights, Scope
from metroline.operations.catalog import Operations
from metroline.operations.errors import Forbidden, InvalidInput, NotFound
from metroline.operations.letter_resolution import Replay
from metroline.operations.letters import NO_SUCH_LETTER, OpenCause
from metroline.operations.metro_exit import ExitOrder
from metroline.operations.paging import OneMessage, Page, Paged
from metroline.operations.runs.browser import NO_SUCH_RUN
from metroline.operations.trials.operation import TrialRequest
from metroline.tables.dead_letters.commands import About

Operation = Callable[..., Awaitable[Any]]


class Policy(NamedTuple):
    role: Role
    #: What the first variable of its path names. A list or a search has none, and goes by the
    #: asker's `flows` and `lines`.
    subject: Literal["flow", "line", "letter", "run", "job"] | None = None


_OF_A_FLOW = ("pause", "resume", "skip", "retry", "reprocess", "try_flow")
_OF_MANY = ("replay", "discard", "reopen", "cancel_runs", "resume_runs")
_COUNTS = ("list_flows", "list_services", "list_jobs", "list_counts", "list_lines", "show_map")
#: By the name of its method. An operation that is missing here cannot be given a route.
POLICIES: Mapping[str, Policy] = {
    **dict.fromkeys(_COUNTS, Policy("monitor")),
    "list_steps": Policy("monitor", "flow"),
    **dict.fromkeys(("list_letters", "list_causes", "list_runs", "find"), Policy("viewer")),
    "audit": Policy("viewer"),
    **dict.fromkeys(("list_waiting", "show_record", "show_definition"), Policy("viewer", "flow")),
    **dict.fromkeys(("list_entries", "show_entry"), Policy("viewer", "line")),
    "show_letter": Policy("viewer", "letter"),
    "show_run": Policy("viewer", "run"),
    **dict.fromkeys(_OF_A_FLOW, Policy("operator", "flow")),
    **dict.fromkeys(_OF_MANY, Policy("operator")),
    **dict.fromkeys(("cancel_run", "resume_run"), Policy("operator", "run")),
    "exit_line": Policy("operator", "line"),
    "cancel": Policy("operator", "job"),
}


def require(user: str, rights: Rights, role: Role) -> Scope:
    """Where she has that role."""
    if not rights.has_role(role):
        raise Forbidden(f"{user} is a {rights.role}. This needs the role {role}.")
    return rights.scopes[role]


class Guard:
    def __init__(self, operations: Operations, operation: Operation) -> None:
        self._operations, self._masks = operations, operations.masks
        self._operation, self._policy = operation, POLICIES[operation.__name__]

    async def call(self, asker: Asker, rights: Rights, names: list[str], asked: Any) -> Any:
        """`names` are the variables of the route's path."""
        scope = require(asker.name, rights, self._policy.role)
        asker = Asker(asker.name, rights.role, asker.waits, *scope)
        shown = AnswerFilter(asker.name, scope, rights.scopes["viewer"], self._masks)
        about = await self._subject(asker, rights, names, shown)
        if isinstance(asked, OneMessage) and asked.reveal:
            return await self._reveal(asker, rights, about, names, asked)
        await self._check_input(asker, about, asked, shown)
        answer = await self._operation(asker, *names, asked)
        if not (self._masks.widest or scope.is_limited or rights.scopes["viewer"].is_limited):
            return answer
        if isinstance(answer, Page):
            await self._add_examples(asker, answer, shown)
        if self._masks.widest:  # A page can have megabytes to parse.
            return await in_thread(partial(shown.shown, answer))
        return shown.shown(answer)

    async def _subject(
        self, asker: Asker, rights: Rights, names: list[str], shown: AnswerFilter
    ) -> About:
        """What she may not even look at does not exist for her."""
        kind, operations, seen = self._policy.subject, self._operations, rights.scopes["monitor"]
        scope = rights.scopes[self._policy.role]
        if kind is None:
            return About()
        name, missing = names[0], f"There is no {kind} {names[0]}."
        if kind == "line":
            about, is_seen, is_allowed = About(line=name), seen.has_line(name), scope.has_line(name)
            shown.about(self._masks.of_line(name))
        elif kind == "job":
            jobs = (await operations.jobs.list_jobs(asker, Paged(1000))).items
            about = About()
            is_seen = is_allowed = not scope.is_limited or any(
                job.id == name and shown.shown(job) for job in jobs
            )
        else:
            about = About([name])
            if kind == "letter" and (scope.is_limited or rights.may_reveal):
                letter = await operations.letters.show_letter(asker, name, OneMessage())
                about, missing = About([letter.consumer], letters=[letter.id]), NO_SUCH_LETTER
            elif kind == "run" and (scope.is_limited or rights.may_reveal):
                run = await operations.runs.show_run(asker, name, OneMessage())
                about, missing = About([run.flow], runs=[run.id]), NO_SUCH_RUN
            is_seen, is_allowed = seen.has_flow(about.flows[0]), scope.has_flow(about.flows[0])
            shown.about(self._masks.of_flow(about.flows[0]))
        if not is_seen:
            raise NotFound(missing)
        if not is_allowed:
            raise Forbidden(f"{asker.name} does not have the role {self._policy.role} there.")
        return about

    async def _reveal(
        self, asker: Asker, rights: Rights, about: About, names: list[str], asked: OneMessage
    ) -> Any:
        """It is shown only once the audit log has it."""
        may = rights.revealing
        if not (may.has_line(about.line) if about.line else may.has_flow(about.flows[0])):
            raise Forbidden(f"{asker.name} may not reveal this. That needs `reveal: true`.")
        answer = await self._operation(asker, *names, asked)
        kind = "dead letter" if about.letters else "run" if about.runs else "message"
        id = answer.id if hasattr(answer, "id") else answer.message_id
        what = f"revealed the {kind} {id} of {about.line or about.flows[0] or 'no flow'}"
        await self._operations.write_audit(asker.name, "reveal", what, "", about)
        return answer

    async def _check_input(
        self, asker: Asker, about: About, asked: object, shown: AnswerFilter
    ) -> None:
        try:
            if isinstance(asked, Replay):
                await self._keep_hidden_fields(asker, asked)
            elif isinstance(asked, TrialRequest):
                await self._check_trial(asker, about.flows[0], asked, shown)
            elif isinstance(asked, ExitOrder):
                self._check_target(asker, about.line, asked.to)
        except CannotRestore as refusal:
            raise InvalidInput(
                f"{'edit' if isinstance(asked, Replay) else 'value'}: {refusal}"
            ) from None

    async def _keep_hidden_fields(self, asker: Asker, body: Replay) -> None:
        if body.into and not Scope(asker.flows).has_flow(body.into):
            raise InvalidInput(f"into: There is no flow {body.into}.")
        if not ((edit := body.edit) and self._masks.widest and body.ids):
            return
        letter = await self._operations.letters.show_letter(asker, body.ids[0], OneMessage())
        if not Scope(asker.flows).has_flow(letter.consumer):
            raise NotFound(NO_SUCH_LETTER)
        if mask := self._masks.of_flow(letter.consumer):
            masker = masker_for(mask, letter)
            for name in ("key", "value"):
                old, new = getattr(letter, name), getattr(edit, name)
                if new is not UNSET:
                    kept = kept_part(masker, old, new)
                    setattr(edit, name, UNSET if kept is old else kept)
            if edit.headers is not UNSET:
                edit.headers = kept_headers(masker, letter.headers, edit.headers)

    async def _check_trial(
        self, asker: Asker, flow: str, asked: TrialRequest, shown: AnswerFilter
    ) -> None:
        if not (stored := await self._operations.trials.stored_message(asker, flow, asked)):
            return
        if not Scope(asker.flows).has_flow(stored.flow):
            raise NotFound(NO_SUCH_LETTER if asked.letter else NO_SUCH_RUN)
        shown.about(shown.mask, self._masks.of_flow(stored.flow))
        if shown.mask and stored.message:
            shown.masker = masker = masker_for(shown.mask, stored.message)
            for name in ("key", "value"):
                old, new = getattr(stored.message, name), getattr(asked, name)
                if new is not None:
                    kept = kept_part(masker, old, new)
                    setattr(asked, name, None if kept is old else kept)

    def _check_target(self, asker: Asker, line: str, topic: str) -> None:
        """Or she could write to the topics of any team, with the worker's own rights."""
        if asker.flows is None or not topic:
            return
        whole = self._operations.map.whole()
        whole.limit_to(Scope(asker.flows).has_flow, line.__eq__)
        if not any(node.kind == "topic" and node.name == topic for node in whole.nodes):
            text = f"{asker.name} may release only to a topic of this line, or of her own flows."
            raise Forbidden(text)

    async def _add_examples(self, asker: Asker, page: Page[Any], shown: AnswerFilter) -> None:
        for cause in page.items:
            if isinstance(cause, OpenCause) and self._masks.of_flow(cause.consumer):
                with suppress(NotFound):  # Then all that the cause may quote is hidden.
                    show = self._operations.letters.show_letter
                    shown.examples[cause.id] = await show(asker, cause.example, OneMessage())
