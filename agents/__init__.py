"""The delivery rules: what happens around a flow, and when an offset may move."""
