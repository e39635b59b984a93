"""Records in a schema registry's framing, read and written as JSON.

registry.py     the framing, and the schemas that a worker has compiled
server.py       schemas from a registry
files.py        schemas from the project's files
codec.py        what the three formats have in common
avro*.py, proto*.py, json_schema.py
scalars.py      numbers, bytes and times, to JSON and back
"""
