"""Tables whose changes, results and place in their commands commit in one Kafka transaction.

The changelog is the truth, and RocksDB is a cache of it. Reading order:

    transaction.py   what a table's rules work on
    partition.py     applies commands, a transaction at a time
    takeover.py      fences the last writer, and brings the disk up to date
    writer.py        one Kafka transaction
    outlets.py       what the results' topics have refused
    disk.py          RocksDB
    table.py         the Faust table that holds the partitions
"""
