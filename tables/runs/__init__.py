"""The runs of durable flows. All their changes of state are in `rules.py`, which does no I/O."""
