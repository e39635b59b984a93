"""Takes out of an answer what its user may not see. It has a rule for each type of answer.

A text that may quote a message is shown only beside that message, since only then is it known what
to look for. Anywhere else, it is cut down to Metroline's own words.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from metroline.core.redaction import HIDDEN
from metroline.formats.masks.masker import Mask, Masker
from metroline.formats.masks.quotes import without_quotes
from metroline.operations.access.masks import Masks
from metroline.operations.access.messages import hide_in, masker_for
from metroline.operations.access.rights import Scope
from metroline.operations.access.stories import hide_in_run, hide_in_trial
from metroline.operations.deployment_map import Definition, DeploymentMap
from metroline.operations.find.items import Found, Sighting
from metroline.operations.flows.notices import assess, deployment_notices
from metroline.operations.flows.pauses import Switched
from metroline.operations.flows.records import SourceRecord
from metroline.operations.flows.reprocess import Started
from metroline.operations.flows.state import Flows, FlowState
from metroline.operations.flows.steps import Steps
from metroline.operations.flows.unblocking import Unblocked
from metroline.operations.flows.waiting import Waiting
from metroline.operations.letter_resolution import Resolved
from metroline.operations.letters import OpenCause
from metroline.operations.metro import MetroLine
from metroline.operations.metro_exit import Exited
from metroline.operations.paging import Page
from metroline.operations.runs.browser import RunCount
from metroline.operations.runs.requests import Steered
from metroline.operations.services import Services, ServiceState
from metroline.operations.sources import source_notices
from metroline.operations.trials.model import Trial
from metroline.tables.dead_letters.view import Letter
from metroline.tables.jobs.audit import AuditEntry
from metroline.tables.jobs.view import ShownJob
from metroline.tables.metro.view import Entry
from metroline.tables.runs.view import ShownRun, WholeRun

T = TypeVar("T")
#: They hold only counts, ids, and what the configuration says.
PLAIN = (Definition, Exited, Resolved, Started, Steered, Steps, Switched)


class AnswerFilter:
    def __init__(self, user: str, scope: Scope, viewed: Scope, masks: Masks) -> None:
        """Outside `scope` she sees nothing, and outside `viewed` only states and counts."""
        self._user, self._scope, self._viewed, self._masks = user, scope, viewed, masks
        #: That of the flow or line which the request is about.
        self.mask = masks.widest
        #: For a trial: one that knows the stored message, of which she may have changed parts.
        self.masker: Masker | None = None
        #: By the id of a cause, one of its letters.
        self.examples: dict[str, Letter] = {}

    def shown(self, answer: T) -> T | None:
        """Changes it in place. None if she may not see it. Raises KeyError if it has no rule."""
        return answer if type(answer) in PLAIN or RULES[type(answer)](self, answer) else None

    def _page(self, page: Page[Any]) -> bool:
        page.items[:] = filter(None, map(self.shown, page.items))
        return True

    def _flows(self, flows: Flows) -> bool:
        """Notices are made anew from what is left, so they need no rule of their own."""
        flows.items = [one for one in flows.items if self._scope.has_flow(one.name)]
        for flow in flows.items:
            self._flow(flow)
            versions = [one for one in flow.notices if one.kind == "versions"]
            assess(flow, flows.now)
            flow.notices += versions
        flows.sources = [one for one in flows.sources if self._scope.has_flow(one.name)]
        for source in flows.sources:
            if not self._viewed.has_flow(source.name):  # These can have a file's name, or a note.
                source.reason, source.last_error = None, None
                if source.paused:
                    source.paused.note = None
        general = [one for one in flows.notices if not one.flow and one.kind != "source"]
        if self._scope.is_limited:
            general = [one for one in general if one.kind == "unanswered"]
            flows.problems, flows.dead_letters_with_no_flow = [], 0
        problems = [one.text for one in general if one.kind == "problem"]
        others = [one for one in general if one.kind != "problem"]
        others += source_notices(flows.sources, flows.now)
        flows.notices = deployment_notices(flows.items, problems, [], {}, others)
        return True

    def _flow(self, flow: FlowState) -> None:
        error = flow.last_error
        if not self._viewed.has_flow(flow.name):
            flow.reason = None
            for one in flow.blocked:
                one.key, one.value, one.error.message = None, None, ""
            if error:
                error.message = ""
            if flow.paused:
                flow.paused.note = None
        elif mask := self._masks.of_flow(flow.name):
            for one in flow.blocked:
                hide_in(masker := masker_for(mask, one), one)
                one.error.message = masker.error(one.error.message, one.error.type)
            if error:
                error.message = without_quotes(error.message, error.type)

    def _service(self, service: ServiceState) -> bool:
        service.flows = list(filter(self._scope.has_flow, service.flows))
        if self._viewed.is_limited and not any(map(self._viewed.has_flow, service.flows)):
            service.reason = None
        return bool(service.flows) or not self._scope.is_limited

    def _map(self, whole: DeploymentMap) -> bool:
        if self._scope.is_limited:
            whole.limit_to(self._scope.has_flow, self._scope.has_line)
        return True

    def _message(self, message: SourceRecord) -> bool:
        if self.mask:
            hide_in(masker_for(self.mask, message), message)
        return True

    def _waiting(self, one: Waiting) -> bool:
        if self.mask:
            hide_in(masker := masker_for(self.mask, one), one)
            if one.error:
                one.error.message = masker.error(one.error.message, one.error.type)
        return True

    def _unblocked(self, ending: Unblocked) -> bool:
        if self.mask and ending.error:
            ending.error.message = without_quotes(ending.error.message, ending.error.type)
        return True

    def _entry(self, entry: Entry) -> bool:
        if self.mask:
            hide_in(masker := masker_for(self.mask, entry), entry)
            entry.correlation = entry.correlation and masker.text(entry.correlation)
        return True

    def _letter(self, letter: Letter) -> bool:
        if mask := self._masks.of_flow(letter.consumer):
            masker, error = masker_for(mask, letter, letter.mended or None), letter.error
            hide_in(masker, letter)
            if letter.mended:
                hide_in(masker, letter.mended)
            error.message = masker.error(error.message, error.type)
            if error.stack_trace:
                error.stack_trace = HIDDEN if masker.is_blind else masker.text(error.stack_trace)
        return self._scope.has_flow(letter.consumer)

    def _cause(self, cause: OpenCause) -> bool:
        if mask := self._masks.of_flow(cause.consumer):
            cause.cause = masker_for(mask, self.examples.get(cause.id)).error(
                cause.cause, cause.type
            )
        return self._scope.has_flow(cause.consumer)

    def _run(self, run: ShownRun) -> bool:
        if mask := self._masks.of_flow(run.flow):
            hide_in_run(mask, run)
        return self._scope.has_flow(run.flow)

    def _trial(self, trial: Trial) -> bool:
        if self.mask:
            hide_in_trial(self.masker or Masker(self.mask), trial)
        return True

    def _sighting(self, one: Sighting) -> bool:
        if one.line:
            return self._scope.has_line(one.line)
        if one.error and self._masks.of_flow(one.flow):
            one.error = without_quotes(one.error)
        return self._scope.has_flow(one.flow)

    def _job(self, job: ShownJob) -> bool:
        return self._scope.has_flow(job.flow) or job.by == self._user

    def _audit_entry(self, entry: AuditEntry) -> bool:
        if entry.cause and any(map(self._masks.of_flow, entry.flows or [""])):
            entry.cause.text = without_quotes(entry.cause.text)
        return entry.is_within(*self._scope)

    def _line(self, line: MetroLine) -> bool:
        return self._scope.has_line(line.line)

    def _count(self, count: RunCount) -> bool:
        return self._scope.has_flow(count.flow)

    def about(self, *masks: Mask) -> None:
        self.mask = Mask.of_all(masks)


#: Each says whether the user may see it at all.
RULES: Mapping[type, Callable[[AnswerFilter, Any], bool]] = {
    Page: AnswerFilter._page,
    Services: AnswerFilter._page,
    Found: AnswerFilter._page,
    Flows: AnswerFilter._flows,
    ServiceState: AnswerFilter._service,
    DeploymentMap: AnswerFilter._map,
    SourceRecord: AnswerFilter._message,
    Waiting: AnswerFilter._waiting,
    Unblocked: AnswerFilter._unblocked,
    Entry: AnswerFilter._entry,
    Letter: AnswerFilter._letter,
    OpenCause: AnswerFilter._cause,
    ShownRun: AnswerFilter._run,
    WholeRun: AnswerFilter._run,
    Trial: AnswerFilter._trial,
    Sighting: AnswerFilter._sighting,
    ShownJob: AnswerFilter._job,
    AuditEntry: AnswerFilter._audit_entry,
    MetroLine: AnswerFilter._line,
    RunCount: AnswerFilter._count,
}
