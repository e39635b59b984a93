"""What lets a message into its flow. Source records, retries and replays all come this way.

inlet.py          carries a lane's records to their agent, a chunk at a time
gate.py           one flow's gate, which a pause or an outage shuts
delivery_mode.py  what an agent tells the gate of its records
scheduler.py      which record starts next, by keys, bytes and slots
lane_queue.py     the records of one lane that wait, and the limit on their bytes
key_queues.py     the order of each key's records
batching.py       many records as one piece of work
suspension.py     a message that gives up its slot while it waits
"""
