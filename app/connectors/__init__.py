"""Other systems that flows call. Each kind has a package, and all share these files.

kind.py             what a package provides: how its systems are opened, checked and stubbed
resources.py        the list of kinds
connector.py        one system, and the one guarded call to it
stubs.py            what the stubs of `metroline test` have in common
circuit_breaker.py  when a system counts as down, and the probes that find out when it is back
throttle.py         what a 429 or a Retry-After asks for
rate_limiter.py     a rate, on one worker
rate_shares.py      how workers divide a rate among them
"""
