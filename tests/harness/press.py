"""A press on asyncua's server. It takes its port as an argument."""

import asyncio
import sys
from dataclasses import replace
from datetime import UTC, datetime

from asyncua import Server, ua, uamethod
from asyncua.common.callback import CallbackType


def stamp(event, _):
    """As a controller does. Without that, this server's history passes over a value."""
    for one in event.request_params.NodesToWrite:
        one.Value = replace(one.Value, SourceTimestamp=datetime.now(UTC))


async def main(port):
    await (server := Server()).init()
    server.set_endpoint(f"opc.tcp://127.0.0.1:{port}")
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    await server.register_namespace("urn:plant")
    press = await server.nodes.objects.add_object("ns=2;s=Press", "2:Press")
    for name, value, kind in (
        ("Temperature", 20.0, ua.VariantType.Float),
        ("SetPoint", 0, ua.VariantType.Int16),
        ("Recipe", "none", ua.VariantType.String),
    ):
        node = await press.add_variable(f"ns=2;s=Press.{name}", f"2:{name}", value, kind)
        await node.set_writable()
    await press.add_variable("ns=2;s=Press.Serial", "2:Serial", 7, ua.VariantType.Int16)
    doubled = uamethod(lambda _, number: ua.Variant(2 * number, ua.VariantType.UInt16))
    kinds = [ua.VariantType.UInt16]
    await press.add_method("ns=2;s=Press.Double", "2:Double", doubled, kinds, kinds)
    server.subscribe_server_callback(CallbackType.PreWrite, stamp)
    async with server:
        await server.historize_node_data_change(server.get_node("ns=2;s=Press.Temperature"))
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
