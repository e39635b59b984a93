"""Which driver a URL gets."""

from pathlib import Path

from sqlalchemy import (
    exc,
)

from metroline.config.databases import DatabaseSettings
from metroline.connectors.sql.driver import Driver, url_of
from metroline.connectors.sql.mariadb import Mariadb
from metroline.connectors.sql.sqlite import Sqlite
from metroline.core.printable import quoted


def driver_for(settings: DatabaseSettings, folder: Path) -> Driver:
    """Raises a ValueError, or an ImportError for a missing driver. It does not connect."""
    url = url_of(settings)
    try:
        dialect = url.get_dialect()
        if dialect.is_async:
            raise ValueError(f"{dialect.driver} is for asyncio. Remove it from the url.")
        if dialect.driver == "pysqlite":
            file = url.database if "uri" in url.query else str(folder / (url.database or ""))
            return Sqlite(url.set(database=file), settings)
        if dialect.driver == "psycopg":
            from metroline.connectors.sql.postgresql import Postgresql

            return Postgresql(url, settings)
        return (Mariadb if dialect.name in ("mariadb", "mysql") else Driver)(url, settings)
    except exc.NoSuchModuleError:
        raise ValueError(f"SQLAlchemy knows no {url.drivername}. Check the url.") from None
    except exc.ArgumentError as error:
        raise ValueError(f"its url is refused: {quoted(str(error), *settings.secrets)}") from None
