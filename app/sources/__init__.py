"""What brings requests, files and readings onto topics, and acknowledges only what Kafka has.

source.py     what all have: a key, a pause, counts and a last error
build.py      from the configuration to sources, and running.py runs them in a worker
owned.py      a source that one worker runs at a time, and writer.py its transactions
files.py      when a file is read and moved, and file_records.py what its records are
mqtt.py       and opcua.py, with opcua_feed.py for the subscription and its gaps
webhook.py    one request. listener.py has the port, and hook_logins.py says who may send
"""
