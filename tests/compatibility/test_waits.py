"""A worker from before durable flows neither drops a run's wait nor answers it wrongly."""

import pytest

from metroline.tables.metro.commands import Wait

from harness import eventually
from harness.loans import Loans
from harness.release import LAST_RELEASE


@pytest.mark.slow
@pytest.mark.parametrize("is_stored", [True, False], ids=["in the table", "as a command"])
def test_an_older_worker_holds_its_metro_partition_at_a_wait(kafka, app, is_stored):
    loans = Loans(app)
    app.config["tables"]["partitions"] = 1
    commands = f"{app.config['id']}-metro-commands"
    worker = app.start()
    if is_stored:
        loans.apply_for("L")
        eventually(lambda: worker.items("/api/metro/fraud"))
    worker.stop()
    if not is_stored:
        runs = f"{app.config['id']}-runs-commands"
        address = (bytes(12), 0, "fraud", "L", None, None, [], 0)
        kafka.send(commands, Wait(*address, runs, runs, 3_600_000, bytes(16), 0, 1).encode())
    answers = {"fraud-answer": app.config["consumers"]["fraud-answer"]}
    older = app.start(released=LAST_RELEASE, ready=False, consumers=answers, services={})
    loans.answer("L")
    eventually(lambda: "a newer release has written format 2" in older.log)
    older.stop()
    app.start()
    if is_stored:
        loans.await_paths("L", "reserve", "book")
    else:
        eventually(lambda: any(b"approved" in record.value for record in kafka.read(runs)))
