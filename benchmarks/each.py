"""What an item of `$each` costs, beside the same block for a message that is only that item.

Run it with no arguments. It needs no servers, and leaves out the parsing of the messages.
"""

import json
from time import process_time
from timeit import repeat

from metroline.flow.templates import JsonTemplate
from metroline.message import Message

ITEM = {"sku": "A-1", "quantity": 2, "price": 9.99, "product": {"name": "Tea", "unit": "KG"}}
PATHS = {name: f"{{{{ ITEM.{name} }}}}" for name in ("sku", "quantity", "price", "product.name")}
BLOCKS = {
    "four fields": PATHS,
    "with a condition": {**PATHS, "due": {"$when": "ITEM.quantity > 0", "$value": True}},
    "with a condition and a filter": {
        **PATHS,
        "unit": {"$when": "ITEM.quantity > 0", "$value": "{{ ITEM.product.unit | lower }}"},
    },
}


def microseconds(block, value, items):
    template, message = JsonTemplate(block), Message().replace(json=value)
    runs = max(1, 5000 // items)
    times = repeat(lambda: template.render(message), timer=process_time, number=runs, repeat=15)
    return min(times) / runs / items * 1e6


def main():
    for name, block in BLOCKS.items():
        plain, inner = (json.loads(json.dumps(block).replace("ITEM", x)) for x in ("json", "item"))
        print(f"{name}: plain {microseconds(plain, ITEM, 1):.2f} µs")
        for items in (1, 3, 10, 100, 10_000):
            cost = microseconds({"$each": "json.items", **inner}, {"items": [ITEM] * items}, items)
            print(f"  $each of {items}: {cost:.2f} µs for an item")


if __name__ == "__main__":
    main()
