"""Other systems that flows call. Each is one object in a worker, which all its flows share.

system.py     limits, outages and state, which databases have too
service.py    a call over HTTP, with all that it may have to wait for
login.py      the Authorization header, and OAuth tokens
outage.py     when a service counts as down, and its probes
throttle.py   what a 429 or a Retry-After asks for
pace.py       a rate
shares.py     how workers divide a rate among them
"""
