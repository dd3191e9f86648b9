"""Runs each line of stdin as a statement in DuckDB, and prints its rows as one line of JSON."""

import json
import sys

import duckdb

if __name__ == "__main__":
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    for statement in sys.stdin.readlines():
        try:
            print(json.dumps(database.execute(statement).fetchall(), default=float))
        except duckdb.Error as error:
            sys.exit(f"error: {error}\nin {statement}")
