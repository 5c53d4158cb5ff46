"""Copying a whole site from one database into another."""

from sqlalchemy import Connection, Engine, Table, func, select

from ..core.errors import ConflictError
from .database import all_tables, migrate

_BATCH = 1000


def copy_database(source: Engine, target: Engine) -> dict[str, int]:
    """All or nothing, into a PostgreSQL database that holds no site. Returns each table's size."""
    tables = all_tables().sorted_tables
    with source.begin() as old, target.begin() as new:
        migrate(old)
        migrate(new)
        if any(new.execute(select(table).limit(1)).first() for table in tables):
            raise ConflictError(
                f"{target.url.set(query={})} already holds a site. Make an empty database, and "
                "start no manager on it before the move."
            )
        return {table.name: _copy(table, old, new) for table in tables}


def _copy(table: Table, old: Connection, new: Connection) -> int:
    count = 0
    for rows in old.execute(select(table)).mappings().partitions(_BATCH):
        new.execute(table.insert(), [dict(row) for row in rows])
        count += len(rows)
    if (serial := table.autoincrement_column) is not None and count:
        # Rows that bring their own ids leave the sequence behind.
        sequence = func.pg_get_serial_sequence(table.name, serial.name)
        new.execute(select(func.setval(sequence, func.max(serial))))
    return count
