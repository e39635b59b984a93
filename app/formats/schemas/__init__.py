"""Records in a schema registry's framing, read and written as JSON.

codec.py        what the three formats have in common
avro*.py, proto*.py, json_schema.py
scalars.py      numbers, bytes and times, to JSON and back
"""
