"""Runs the runs of durable flows, on the partitions of their table that this worker owns.

starter.py     on the source's side: a record becomes a Start
backlog.py     slows that source while too many have not begun
partition.py   one partition of the table: gives the runs that are due to their flows' gates
due_runs.py    finds those on the disk
execution.py   takes one run from the disk until it ends, fails or has to wait
runner.py      its steps, with each effect stored before the next step begins
guard.py       its calls: only by its owner, and `at-most-once` never twice
run_state.py   what is stored of it meanwhile
undo.py        the steps that undo a cancelled run
refusals.py    why an operator cannot cancel or resume one
history.py     each step's times, attempts and errors
values.py      what each step has sent and got
"""
