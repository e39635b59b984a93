"""Each checker of the loans passes a good history, and fails a bad one."""

import pytest

from harness import loan_checks as checks
from harness.loan_checks import Call, Stored

RESERVE, BOOK, RELEASE = (
    Call("a", "reserve", 0, 200),
    Call("a", "book", 20, 200, "yes"),
    Call("a", "release", 40, 200, "yes"),
)
BOOKED = [RESERVE._replace(status=503), RESERVE, BOOK]
RESERVED = Stored("a", b"1", 10, {"reserve": 5})
ENDED = Stored("a", b"1", 30, {"reserve": 5, "book": 28})
CUT_OFF, AGAIN = BOOK._replace(started=25), BOOK._replace(started=2000)

#: The checker, a good history, and bad ones.
CASES = {
    "booked and released": (
        checks.each_is_booked_or_released,
        ("a", [BOOK._replace(status=422), RELEASE]),
        ("a", [BOOK, RELEASE]),
    ),
    "not settled": (checks.each_is_booked_or_released, ("a", BOOKED), ("ab", BOOKED)),
    "booked unapproved": (
        checks.each_follows_its_answer,
        (BOOKED, {"yes": "a"}, ()),
        (BOOKED, {}, ()),
        (BOOKED, {"yes": "b"}, ()),
    ),
    "released though approved": (
        checks.each_follows_its_answer,
        ([RELEASE], {"yes": "a"}, {"a"}),
        ([RELEASE], {"yes": "a"}, ()),
    ),
    "not published once": (
        checks.each_is_published_once,
        ({"a"}, "a"),
        ({"a"}, ""),
        ({"a"}, "aa"),
        ({"a"}, "ab"),
    ),
    "not reserved once": (
        checks.at_most_once_is_sent_once,
        ("a", BOOKED),
        ("a", [RESERVE, RESERVE]),
        ("a", [RESERVE._replace(status=500), RESERVE]),
        ("a", [BOOK]),
    ),
    "run again": (
        checks.no_finished_step_runs_again,
        ([*BOOKED, CUT_OFF, AGAIN], [RESERVED, ENDED], [1900]),
        ([*BOOKED, AGAIN], [RESERVED, ENDED], [100]),
        ([*BOOKED, RESERVE._replace(started=15)], [RESERVED, ENDED]),
    ),
    "forked": (
        checks.no_run_forks,
        ([RESERVED, RESERVED, ENDED],),
        ([RESERVED, ENDED._replace(run=b"2")],),
        ([ENDED, RESERVED],),
        ([ENDED, ENDED._replace(done={"reserve": 5, "release": 28})],),
        ([ENDED, ENDED._replace(done={"reserve": 5, "book": 29})],),
    ),
    "not in one place": (
        checks.each_answer_is_taken_once_or_parked,
        ({"yes", "again"}, [*BOOKED, CUT_OFF], ["again"]),
        ({"yes", "again"}, BOOKED, []),
        ({"yes"}, BOOKED, ["yes"]),
        ({"yes"}, [BOOK, BOOK._replace(loan="b")], []),
    ),
}


@pytest.mark.parametrize("breach", CASES)
def test_a_checker_of_loans_can_fail(breach):
    check, good, *bad = CASES[breach]
    check(*good)
    for history in bad:
        with pytest.raises(AssertionError, match=breach):
            check(*history)
