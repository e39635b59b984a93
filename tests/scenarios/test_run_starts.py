"""The starts of a backlog are written together, and one that cannot be holds up no other."""

from harness import eventually
from harness.loans import Loans


def test_a_backlog_starts_each_run_once_and_its_bad_records_are_dead_letters(app):
    loans = Loans(app)
    loans.flow |= {
        "steps": [loans.notify],
        "limits": {"record": "1KB"},
        "retry": {"max-attempts": 1},
    }
    names = [f"loan {number}" for number in range(40)]
    for name in names[:20]:
        loans.apply_for(name)
    loans.apply_for("large", fields={"notes": "x" * 2000})
    app.kafka.send(loans.payouts, "no business key", key="odd")
    for name in names[20:]:
        loans.apply_for(name)
    app.start()
    loans.await_loans(loans.done, *names)
    letters = f"{loans.payouts}-dlt"
    eventually(lambda: sorted(one.key for one in app.kafka.read(letters)) == [b"large", b"odd"])
    eventually(lambda: app.committed(loans.payouts) == 42)
