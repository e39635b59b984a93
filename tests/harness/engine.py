"""The real engine, with processes to wake."""

from pathlib import Path

from metroline.local.engine import LocalEngine

from harness.kafka import unique

_PROCESS = """<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL"
    xmlns:camunda="http://camunda.org/schema/1.0/bpmn" targetNamespace="urn:test">
  <message id="message" name="{message}"/>
  <process id="{key}" name="Test case" isExecutable="true" camunda:historyTimeToLive="1">
    <startEvent id="start">{start}</startEvent>
    <userTask id="prepare" name="Prepare"/>
    <intermediateCatchEvent id="wait"><messageEventDefinition messageRef="message"/>
    </intermediateCatchEvent>
    <endEvent id="end"/>
    <sequenceFlow id="a" sourceRef="start" targetRef="{first}"/>
    <sequenceFlow id="b" sourceRef="prepare" targetRef="wait"/>
    <sequenceFlow id="c" sourceRef="wait" targetRef="{then}"/>
  </process>
</definitions>"""


class Engine(LocalEngine):
    def __init__(self, port):
        super().__init__(Path(), port)

    def define(self, message="get-notification", *, prepare=False, loop=False, starts=False):
        """A process that waits for the message: after a user task, or again and again."""
        key = unique("process")
        text = _PROCESS.format(
            key=key,
            message=message,
            start='<messageEventDefinition messageRef="message"/>' if starts else "",
            first="prepare" if prepare else "wait",
            then="wait" if loop else "end",
        )
        self.call("POST", "deployment/create", files={f"{key}.bpmn": text.encode()})
        return key

    def begin(self, key, **body):
        return self.call("POST", f"process-definition/key/{key}/start", json=body)["id"]

    def complete_task(self, instance):
        [task] = self.call("GET", "task", params={"processInstanceId": instance})
        self.call("POST", f"task/{task['id']}/complete", json={})

    def times_woken(self, instance):
        query = {"processInstanceId": instance, "activityId": "wait", "finished": "true"}
        return self.call("GET", "history/activity-instance/count", params=query)["count"]

    def instances(self, key):
        return self.call("GET", "history/process-instance", params={"processDefinitionKey": key})

    def variables(self, instance):
        found = self.call(
            "GET", "history/variable-instance", params={"processInstanceId": instance}
        )
        return {v["name"]: (v["type"], v["value"]) for v in found if "metroline_" not in v["name"]}
