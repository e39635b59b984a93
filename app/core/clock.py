"""The one clock that Metroline reads, so that tests can move it.

Call it through the module, as in `clock.monotonic()`: a test replaces these names, and a copy
that was imported or stored before would go on in real time. They are the standard library's own
functions, so a reading costs nothing extra.
"""

from time import monotonic, time, time_ns

__all__ = ["monotonic", "time", "time_ns"]
