"""The kinds of step. To add one, write a file like its neighbours and name it here."""

from typing import Any

from metroline.flow.step import Step
from metroline.flow.steps.attributes import SetAttributes
from metroline.flow.steps.branch import If
from metroline.flow.steps.cancel import Cancel
from metroline.flow.steps.email import SendEmail
from metroline.flow.steps.http import CallHttp
from metroline.flow.steps.log import WriteLog
from metroline.flow.steps.merge import MergeMetro
from metroline.flow.steps.metro import ExitMetro, GetMetro, PutMetro
from metroline.flow.steps.mqtt import PublishToMqtt
from metroline.flow.steps.opcua import UseOpcua
from metroline.flow.steps.publish import Publish
from metroline.flow.steps.python import RunPython
from metroline.flow.steps.reject import Reject
from metroline.flow.steps.remove_attributes import RemoveAttributes
from metroline.flow.steps.respond import Respond
from metroline.flow.steps.script import RunScript
from metroline.flow.steps.set import SetVars
from metroline.flow.steps.sleep import Sleep
from metroline.flow.steps.split import Split
from metroline.flow.steps.sql import RunSql
from metroline.flow.steps.stop import Stop
from metroline.flow.steps.try_catch import Try
from metroline.flow.steps.validate import Validate
from metroline.flow.steps.value import SetValue
from metroline.flow.steps.wait_for import WaitFor
from metroline.flow.steps.write_file import WriteAFile
from metroline.flow.steps.xslt import Transform

STEPS: dict[str, type[Step]] = {
    "attributes": SetAttributes,
    "remove-attributes": RemoveAttributes,
    "value": SetValue,
    "set": SetVars,
    "validate": Validate,
    "xslt": Transform,
    "script": RunScript,
    "python": RunPython,
    "http": CallHttp,
    "sql": RunSql,
    "publish": Publish,
    "write-file": WriteAFile,
    "email": SendEmail,
    "mqtt": PublishToMqtt,
    "opcua": UseOpcua,
    "respond": Respond,
    "log": WriteLog,
    "split": Split,
    "if": If,
    "try": Try,
    "stop": Stop,
    "reject": Reject,
    "put-metro": PutMetro,
    "get-metro": GetMetro,
    "merge-metro": MergeMetro,
    "exit-metro": ExitMetro,
    "wait-for": WaitFor,
    "sleep": Sleep,
    "cancel": Cancel,
}
#: These reach other systems, or keep much in memory, so `concurrency` always bounds them.
CALLING_STEPS: tuple[str, ...] = ("script", "python", "http", "sql", "validate", "xslt")
CALLING_STEPS += ("write-file", "email", "mqtt", "opcua")
#: These run the user's code, which can read any variable.
CODE_STEPS = ("script", "python")
#: A flow, or one part of a split, ends once one of these has run.
LAST_STEPS = ("get-metro", "merge-metro", "stop", "reject", "cancel")


def options_of(kind: str) -> Any:
    """The type that a step's block is checked against."""
    return STEPS[kind].__init__.__annotations__["options"]
