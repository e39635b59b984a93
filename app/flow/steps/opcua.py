"""`opcua`: write nodes, call a method and read nodes, in that order."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from metroline.config.sources import NodeId
from metroline.config.values import Section, Text
from metroline.connectors.servers.session import UseNodes
from metroline.flow.step import StepContext
from metroline.flow.steps.server_step import ServerStep, server_for
from metroline.flow.templates import DataTemplate
from metroline.formats.documents import read_json, write_json
from metroline.message import Message


def _by_their_ids(nodes: Any) -> Any:
    nodes = [nodes] if isinstance(nodes, str) else nodes
    return {str(node): node for node in nodes} if isinstance(nodes, list) else nodes


class MethodCall(Section):
    object: NodeId
    """The node that has the method."""
    method: NodeId
    """The method's node."""
    arguments: tuple[DataTemplate, ...] = ()
    """Each is sent in the type that the method declares."""


class OpcuaOptions(Section):
    server: Text
    """One of `servers`."""
    write: dict[NodeId, DataTemplate] = Field(default_factory=dict)
    """By node. Each value is written in the node's own type."""
    call: MethodCall | None = None
    """A method."""
    read: Annotated[
        dict[Text, NodeId],
        BeforeValidator(_by_their_ids, json_schema_input_type=dict[str, str] | list[str] | str),
    ] = Field(default_factory=dict)
    """Nodes, each by a name of your choice. In a list, each is named by its id."""
    save_as: Text | None = None
    """vars.NAME gets what was read, and a call's `outputs`."""


class UseOpcua(ServerStep):
    """Writes, calls and reads on an OPC UA server."""

    acts_on = ("server", "write", "call", "read")

    def __init__(self, options: OpcuaOptions, context: StepContext) -> None:
        if not (options.write or options.call or options.read):
            raise ValueError("needs at least one of write, call and read.")
        if options.read and not options.save_as:
            raise ValueError("needs `save-as`, to keep what it reads.")
        self.server, self._options = server_for(context, options.server, "opcua"), options
        self.has_effect = bool(options.write or options.call)

    def request(self, message: Message) -> UseNodes:
        def filled(template: DataTemplate) -> Any:
            return read_json(write_json(template.fill(message)).decode())

        options, call = self._options, self._options.call
        return UseNodes(
            {node: filled(value) for node, value in options.write.items()},
            (call.object, call.method, list(map(filled, call.arguments))) if call else None,
            options.read,
        )

    def after(self, message: Message, result: Any) -> Message:
        name = self._options.save_as
        return message.replace(vars={name: result}) if name else message

    def with_result(self, message: Message, result: bytes) -> Message:
        return self.after(message, read_json(result.decode(errors="replace"), "the result"))
