"""An empty database of either kind, and a test's own way into it."""

import asyncio
import sqlite3
from contextlib import closing
from functools import partial

from metroline.config.databases import DatabaseSettings
from metroline.connectors.sql.database import Database
from metroline.connectors.sql.statement import Statement
from metroline.core.errors import Failure


class Sqlite:
    def __init__(self, folder):
        self.url = "sqlite:///plant.db"
        self.connect = partial(sqlite3.connect, folder / "plant.db", timeout=60)

    def execute(self, statements):
        with closing(self.connect(isolation_level=None)) as connection:
            return [connection.execute(one).fetchall() for one in statements.split(";\n")][-1]


class Postgresql:
    def __init__(self, server):
        name, self.url = server.new_database()
        self.connect, self.execute = partial(server.connect, name), partial(server.execute, name)


def play(database, folder, work, **settings):
    """`work` is given a function that runs a statement, and returns a failure as its result."""

    async def run(statement, **parameters):
        if isinstance(statement, str):
            statement = Statement(statement, most_rows=10, most_bytes=1000)
        try:
            return await plant.run(statement, parameters)
        except Failure as failure:
            return failure

    async def main():
        with closing(plant):
            return await asyncio.wait_for(work(run), 60)

    plant = Database("plant", DatabaseSettings.model_validate({"url": database.url, **settings}))
    plant.prepare(folder)
    asyncio.run(main())
