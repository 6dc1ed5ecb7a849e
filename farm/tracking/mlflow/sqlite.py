"""A workaround for MLflow's queries on SQLite."""

import sqlite3
from contextlib import closing

# A connection reads the statistics once, so a server must not keep one from when they were small.
FRESH_CONNECTIONS = {"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}


def refresh_statistics(tracking_uri: str) -> None:
    """Without them, SQLite sorts runs by a tag or a metric in quadratic time."""
    from sqlalchemy import make_url  # Slow to import, and `farm ui` needs only the setting above.

    if tracking_uri.startswith("sqlite:///") and (path := make_url(tracking_uri).database):
        with closing(sqlite3.connect(path)) as database:
            database.executescript("PRAGMA analysis_limit = 1000; ANALYZE")
