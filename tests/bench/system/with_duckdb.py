"""Runs each argument in DuckDB, and prints its seconds and its first value on a line."""

import importlib.util
import sys
import time
from pathlib import Path

import duckdb

db = duckdb.connect(config={"autoinstall_known_extensions": False})
for name in ["avro", "iceberg", "postgres_scanner"]:
    folder = importlib.util.find_spec(f"duckdb_extension_{name}").submodule_search_locations[0]
    db.load_extension(str(next(Path(folder).rglob("*.duckdb_extension"))))
db.execute("SET enable_progress_bar = false")
for sql in sys.argv[1:]:
    start = time.perf_counter()
    rows = db.execute(sql).fetchall()
    print(time.perf_counter() - start, rows[0][0])
