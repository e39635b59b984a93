import inspect
import time


def eventually(look, seconds=60):
    """Return the first true thing that `look` gives. The bound is for a broken product only."""
    deadline = time.monotonic() + seconds
    while not (seen := look()):
        assert time.monotonic() < deadline, f"never true: {inspect.getsource(look).strip()}"
        time.sleep(0.05)
    return seen


def never(look, seconds=2.5):
    """For what must not happen. The default outlasts two rounds of commits."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert not look(), f"became true: {inspect.getsource(look).strip()}"
        time.sleep(0.05)
