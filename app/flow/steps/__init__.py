"""The kinds of step. To add one, write a file like its neighbours and name it here."""

from metroline.flow.step import Step
from metroline.flow.steps.script import RunScript

STEPS: dict[str, type[Step]] = {
    "script": RunScript,
}
