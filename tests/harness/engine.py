"""The real engine as banks run it, with a login, rights and a limit, and processes to wake."""

from functools import cached_property
from pathlib import Path

from metroline.core.errors import CommandFailed
from metroline.local.engine import LocalEngine

from harness.kafka import unique

_PROCESS = """<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL"
    xmlns:camunda="http://camunda.org/schema/1.0/bpmn" targetNamespace="urn:test">
  <message id="message" name="{message}"/>
  <process id="{key}" name="Test case" isExecutable="true" camunda:historyTimeToLive="1">
    <startEvent id="start" camunda:asyncBefore="{later}">{start}</startEvent>
    <userTask id="prepare" name="Prepare"/>
    <intermediateCatchEvent id="wait"><messageEventDefinition messageRef="message"/>
    </intermediateCatchEvent>
    <endEvent id="end"/>
    <sequenceFlow id="a" sourceRef="start" targetRef="{first}">{on_the_way}</sequenceFlow>
    <sequenceFlow id="b" sourceRef="prepare" targetRef="wait"/>
    <sequenceFlow id="c" sourceRef="wait" targetRef="{then}">{on_the_way}</sequenceFlow>
  </process>
</definitions>"""
_CLEAR = """<extensionElements><camunda:executionListener event="take"
    expression="${execution.getProcessInstance().removeVariables()}"/></extensionElements>"""
_BRANCHES = """<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL"
    xmlns:camunda="http://camunda.org/schema/1.0/bpmn" targetNamespace="urn:test">{messages}
  <process id="{key}" isExecutable="true" camunda:historyTimeToLive="1">
    <startEvent id="start"/><exclusiveGateway id="again"/><endEvent id="end"/>
    <parallelGateway id="fork"/><parallelGateway id="join"/>
    <sequenceFlow id="a" sourceRef="start" targetRef="again"/>
    <sequenceFlow id="b" sourceRef="again" targetRef="fork"/>
    <sequenceFlow id="c" sourceRef="join" targetRef="{then}"/>{branches}
  </process>
</definitions>"""
_BRANCH = """
    <intermediateCatchEvent id="wait-{name}"><messageEventDefinition messageRef="{name}"/>
    </intermediateCatchEvent>
    <sequenceFlow id="to-{name}" sourceRef="fork" targetRef="wait-{name}"/>
    <sequenceFlow id="from-{name}" sourceRef="wait-{name}" targetRef="join"/>"""

ADMIN = "demo"
PASSWORD = "hunter2"
RESULTS_LIMIT = 50
#: On process definitions, as docs/engine.md lists them.
RIGHTS = (
    "READ",
    "UPDATE_INSTANCE",
    "READ_INSTANCE",
    "READ_HISTORY",
    "CREATE_INSTANCE",
    "READ_TASK",
)
_GRANT, _REVOKE, _DEFINITION, _INSTANCE = 1, 2, 6, 8


class Engine(LocalEngine):
    """With a port, one that runs already. `settings` are those under `operaton.bpm`."""

    def __init__(self, port=None, folder=Path(), settings={}, login=True, keeps_data=False):  # noqa: B006
        settings = {
            "admin-user.id": ADMIN,
            "admin-user.password": PASSWORD,
            "authorization.enabled": "true",
            "generic-properties.properties.query-max-results-limit": RESULTS_LIMIT,
            **settings,
        }
        super().__init__(
            folder,
            port,
            keeps_data,
            settings={f"operaton.bpm.{name}": value for name, value in settings.items()},
            beans=[Path(__file__).with_name("engine_login.xml")] if login else [],
        )

    def wait(self):
        super().wait()
        self.child.wait_until(self._has_admin)

    def _has_admin(self):
        try:
            return self.call("GET", "authorization/count", params={"resourceType": 8})["count"] > 0
        except CommandFailed:
            return False

    def call(self, method, path, **options):
        return super().call(method, path, auth=(ADMIN, PASSWORD), **options)

    @cached_property
    def bpms(self):
        """The configuration's block, for a user who has the manual's rights and no others."""
        return self.user()

    def user(self, without=(), key="*"):
        name = unique("user").replace("-", "")
        body = {"profile": {"id": name}, "credentials": {"password": PASSWORD}}
        self.call("POST", "user/create", json=body)
        bpms = {"url": self.url, "username": name, "password": PASSWORD}
        self.grant(bpms, [right for right in RIGHTS if right not in without], key)
        if "CREATE" not in without:
            self.grant(bpms, ["CREATE"], resource=_INSTANCE)
        return bpms

    def grant(self, bpms, rights, key="*", resource=_DEFINITION, revoke=False):
        body = {"type": _REVOKE if revoke else _GRANT, "userId": bpms["username"]}
        body |= {"permissions": rights, "resourceType": resource, "resourceId": key}
        return self.call("POST", "authorization/create", json=body)["id"]

    def define(
        self,
        message="get-notification",
        *,
        prepare=False,
        loop=False,
        starts=False,
        clears=False,
        later=False,
    ):
        """A process that waits for the message: after a user task, or again and again.

        If it `clears`, it removes all its variables after its start and after each message.
        With `later`, a job takes it on from its start event.
        """
        key = unique("process")
        text = _PROCESS.format(
            key=key,
            message=message,
            start='<messageEventDefinition messageRef="message"/>' if starts else "",
            first="prepare" if prepare else "wait",
            then="wait" if loop else "end",
            on_the_way=_CLEAR if clears else "",
            later=str(later).lower(),
        )
        self.call("POST", "deployment/create", files={f"{key}.bpmn": text.encode()})
        return key

    def define_branches(self, names, *, loop=False):
        """A process that waits for all of these messages at once: once, or again and again."""
        key = unique("process")
        text = _BRANCHES.format(
            key=key,
            messages="".join(f'<message id="{name}" name="{name}"/>' for name in names),
            branches="".join(_BRANCH.format(name=name) for name in names),
            then="again" if loop else "end",
        )
        self.call("POST", "deployment/create", files={f"{key}.bpmn": text.encode()})
        return key

    def begin(self, key, **body):
        return self.call("POST", f"process-definition/key/{key}/start", json=body)["id"]

    def complete_task(self, instance):
        [task] = self._list("task", processInstanceId=instance)
        self.call("POST", f"task/{task['id']}/complete", json={})

    def times_woken(self, instance, branch=None):
        activity = f"wait-{branch}" if branch else "wait"
        query = {"processInstanceId": instance, "activityId": activity, "finished": "true"}
        return self.call("GET", "history/activity-instance/count", params=query)["count"]

    def instances(self, key):
        return self._list("history/process-instance", processDefinitionKey=key)

    def variables(self, instance):
        found = self._list("history/variable-instance", processInstanceId=instance)
        return {v["name"]: (v["type"], v["value"]) for v in found if "metroline_" not in v["name"]}

    def _list(self, path, **query):
        found = self.call("GET", path, params=query | {"maxResults": RESULTS_LIMIT})
        assert len(found) < RESULTS_LIMIT
        return found
