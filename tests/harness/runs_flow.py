"""A durable flow with every kind of step, in two versions."""

import json

NAP_MS = 1000
#: Its effects in order, each with those that undo it. Taking an answer shows only in `thank`.
EFFECTS = {
    "reserve": ["release"],
    "ask": [],
    "hold 0": ["free 0"],
    "hold 1": ["free 1"],
    "book": ["unbook", "tell"],
    "notify": ["retract"],
}
AT_MOST_ONCE = ("reserve", "hold", "free")


def _call(name, method="POST", **query):
    query["loan"] = "{{ json.loan }}"
    options = {"url": f"http://bank/{name}", "method": method, "query": query, "reject": [422]}
    return {"name": name, "http": options | {"save-as": name}, "at-most-once": name in AT_MOST_ONCE}


def _publish(name, **fields):
    return {"name": name, "publish": {"topic": name, "json": {"loan": "{{ json.loan }}"} | fields}}


def flow_file(keeps_order, has_ids, is_changed):
    """The change adds and moves steps, and leaves the effects in their order."""
    answer = "{{ vars.fraud.json.id }}"
    wait = {"line": "a", "correlation": "{{ json.case }}", "timeout": "2s", "save-as": "fraud"}
    free = _call("free", part="{{ json.part }}", held="{{ vars.hold.text }}")
    hold = _call("hold", part="{{ json.part }}") | {"undo": [free]}
    decide = [
        {"name": "answer", "wait-for": wait, "undo": [_publish("thank", answer=answer)]},
        {"when": "not vars.fraud.json.approves", "cancel": "refused"},
        {"split": {"json": "json.parts", "steps": [hold]}},
    ]
    unbook = [_call("unbook"), {"name": "pause", "sleep": "300ms"}, _publish("tell")]
    flow = {
        "topic": "loans",
        "durable": True,
        "business-key": "{{ json.loan }}",
        "history": {"keep": "5m", "values": has_ids},
        "retry": {"max-attempts": 2, "initial-interval": 400, "keep-order": keeps_order},
        "steps": [
            _call("reserve") | {"undo": [_call("release")]},
            _call("look", "GET"),
            _publish("ask"),
            {"try": decide, "catch": [{"cancel": "{{ error.type }}"}]},
            {"name": "nap", "sleep": f"{NAP_MS}ms"},
            _call("book") | {"undo": unbook},
            _publish("notify", answer=answer) | {"undo": [_publish("retract")]},
        ],
    } | ({"message-id": "{{ json.loan }}"} if has_ids else {})
    if is_changed:
        reserve, look, ask, attempt, nap, book, notify = flow["steps"]
        branch = {"if": "json.loan", "then": [{"set": {"more": "1"}}, book]}
        flow["steps"] = [{"set": {"new": "1"}}, reserve, ask, attempt, look, nap, branch, notify]
    rest = {"tables": {"partitions": 1}, "metro": {"lines": {"a": {"ttl": "1d", "expired": "x"}}}}
    blocks = rest | {"consumers": {"payout": flow}}
    return "".join(f"{name}: {json.dumps(block)}\n" for name, block in blocks.items())
