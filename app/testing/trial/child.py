"""The process in which a worker tries a message: an Order comes in, and a Report goes out."""

import gc
import os
import pickle
import resource
import sys

import msgspec

#: For one whose worker has died, and so cannot kill it.
MOST_CPU_SECONDS = 30
NICENESS = 5


def report_on(pickled: bytes) -> bytes:
    from metroline.config.problems import ConfigError
    from metroline.core.errors import UsageError
    from metroline.core.redaction import redact
    from metroline.operations.trials.operation import Order, Report
    from metroline.testing.trial.loading import load_running, read_stubs
    from metroline.testing.trial.running import Outdated, try_message

    order: Order = pickle.loads(pickled)
    try:
        python = getattr(read_stubs(order.given.stubs), "python")  # noqa: B009 - It is generated.
        if any(one.outcome == "run" for one in (python if isinstance(python, tuple) else [python])):
            raise UsageError(
                "stubs.python: a worker does not run a function for a trial, since that could "
                "send or change anything. Give what it returns, or use `metroline try`."
            )
        tried = try_message(load_running(order.document), order.flow, order.given, order.version)
        report = Report(tried.trial)
    except (ConfigError, Outdated):
        text = f"The files of {order.flow} have changed since this worker read them."
        report = Report(outdated=f"{text} Reload the worker, or use `metroline try` on the files.")
    except UsageError as mistake:
        report = Report(invalid=redact(str(mistake)))
    return msgspec.json.encode(report)


if __name__ == "__main__":
    os.nice(NICENESS)  # The worker's flows come first.
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))
    gc.set_threshold(50_000)  # Nearly all that a start makes stays.
    sys.stdout.buffer.write(report_on(sys.stdin.buffer.read()))
    sys.stdout.flush()
    os._exit(0)  # Unloading the modules would take a fifth of the whole time.
