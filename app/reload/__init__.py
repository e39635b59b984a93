"""Takes up changed flows, services, lookups and lines while a worker runs.

changes.py    what differs between two configurations, and what of that needs a restart
plan.py       reads the files and builds the new flows, with no effect on those that run
reloader.py   waits for SIGHUP or a save, and applies a plan or says why not
"""
