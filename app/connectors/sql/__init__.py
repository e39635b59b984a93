"""The databases of `sql` steps. The files from session.py on import SQLAlchemy, which is an extra.

kind.py       how they are opened and checked, and stub.py what stands in for one
database.py   a statement, with all that it may have to wait for
statement.py  what can be told from a statement's text
failures.py   how a statement can fail
pool.py       which statements share a transaction, and on which connection
values.py     parameters and rows, with every digit
session.py    one connection and its thread
driver.py     what a session needs of any database
drivers.py    chooses among that, postgresql.py, sqlite.py and mariadb.py
"""
