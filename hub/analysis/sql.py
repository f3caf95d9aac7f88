"""SQL over the store. DuckDB sees Arrow tables in memory and nothing else: no file, no network, no extension."""

import re
from collections.abc import Callable

import pyarrow as pa

from hub.analysis.overview import Catalogue
from hub.errors import HubError
from hub.plain import to_json
from hub.store.reader import Run
from parsers.model.schema import EVENTS, ROWS

_SETTINGS: dict[str, str | bool] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "4GB",
    "temp_directory": "",
}
_RUNS = pa.schema(
    [(name, pa.string()) for name in ("name", "run", "format", "status", "cause", "parquet", "config")]
    + [(name, pa.int64()) for name in ("last_step", "total_steps")]
    + [(name, pa.float64()) for name in ("loss", "step_time_s", "tokens_per_s", "mfu")]
)


def query(catalogue: Catalogue, sql: str, warn: Callable[[str], None]) -> pa.Table:
    """`steps` shows superseded rows only to a query that names that column."""
    import duckdb

    with duckdb.connect(config=dict(_SETTINGS)) as database:
        try:
            database.execute("SET enable_external_access = false; SET lock_configuration = true")
            statements = database.extract_statements(sql)
            if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                raise HubError(
                    "Give one SELECT statement over the tables steps, events and runs; the store is read-only here."
                )
            for name, table in _tables(catalogue, sql.lower(), warn).items():
                database.register(name, table)
            return database.sql(sql).to_arrow_table()
        except duckdb.Error as error:
            raise HubError(f"The query failed: {' '.join(str(error).partition('LINE')[0].split())}") from None


def _tables(catalogue: Catalogue, sql: str, warn: Callable[[str], None]) -> dict[str, pa.Table]:
    """Only what the query can mean is read."""
    words, every = set(re.findall(r"\w+", sql)), catalogue.listings()
    listings, damaged = ([row for row in every if ("error" in row) == wanted] for wanted in (False, True))
    for row in damaged:
        warn(f"{row['error']} Its steps and events are left out.")
    runs = [catalogue.get(row["name"]).run for row in listings]
    named = (
        "select" in words
        and "*" not in sql.replace("count(*)", "")
        and not words & {"columns", "summarize", "describe"}
    )
    columns = [name for name in ROWS.names if name in words or name == "step" or not named]
    steps = [_named(run, run.rows(columns, superseded="superseded" in words)) for run in runs if "steps" in words]
    events = [_named(run, run.events()) for run in runs if "events" in words]
    facts = [
        row | {"run": run.name, "cause": row["cause"] and row["cause"]["kind"], "config": to_json(run.config)}
        for row, run in zip(listings, runs, strict=True)
    ]
    return {
        "steps": pa.concat_tables([_named(None, ROWS.empty_table().select(columns)), *steps]),
        "events": pa.concat_tables([_named(None, EVENTS.empty_table()), *events]),
        "runs": pa.Table.from_pylist(facts + [row | {"run": row["name"]} for row in damaged], _RUNS),
    }


def _named(run: Run | None, table: pa.Table) -> pa.Table:
    return table.add_column(0, "run", pa.repeat(pa.scalar(run.name if run else "", pa.string()), len(table)))
