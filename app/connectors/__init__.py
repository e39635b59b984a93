"""Other systems that flows call. Each kind has a package, and all share these files.

connector.py        what every kind is, and the one guarded call
circuit_breaker.py  when a system counts as down, and the probes that find out when it is back
throttle.py         what a 429 or a Retry-After asks for
rate_limiter.py     a rate, on one worker
rate_shares.py      how workers divide a rate among them
"""
