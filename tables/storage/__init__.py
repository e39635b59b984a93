"""Tables whose changes, results and place in their commands commit in one Kafka transaction.

The changelog is the truth, and RocksDB is a cache of it. Reading order:

    transaction.py   what a table's rules work on
    task.py          applies one partition's commands, a transaction at a time
    changelog.py     commits a transaction, and recovers from one whose end is in doubt
    restore.py       fences the last writer, and brings the disk up to date
    writer.py        one producer epoch: writes a transaction, and finds what a topic refused
    refusals.py      remembers those refusals
    state_store.py   RocksDB
    heap.py          one heap for the threads of all partitions
"""
