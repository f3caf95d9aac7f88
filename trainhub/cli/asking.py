"""Commands that answer questions: runs, show, compare and sql."""

import sys
from typing import Annotated

import typer

from trainhub.cli.common import (
    CsvOption,
    FormatsOption,
    GpuOption,
    JsonOption,
    PeakOption,
    RunArgument,
    RunsArgument,
    StoreOption,
    do_without_pandas,
    find_run,
    find_runs,
    hardware,
    open_store,
    warn,
)


def runs(json: JsonOption = False, store: StoreOption = None) -> None:
    """List the runs in the store."""
    do_without_pandas()
    from hub.analysis.overview import Catalogue
    from trainhub.cli.tables import print_runs

    print_runs(Catalogue(open_store(store)), None, json)


def show(
    run: RunArgument,
    gpu: GpuOption = None,
    peak_tflops: PeakOption = None,
    exit_status: Annotated[
        bool, typer.Option("--exit-status", help="Exit with 1 if the run failed or stalled.")
    ] = False,
    json: JsonOption = False,
    formats: FormatsOption = None,
    store: StoreOption = None,
) -> None:
    """Say why a run died, what restarts cost and how fast it ran."""
    do_without_pandas()
    from hub.analysis.summary import summarise
    from hub.plain import to_json
    from trainhub.cli.screen import print_summary

    assumed = hardware(gpu, peak_tflops)
    summary = summarise(find_run(run, store, formats), assumed)
    if json:
        print(to_json(summary.as_dict(), 2))
    else:
        print_summary(summary)
    raise typer.Exit(int(exit_status and summary.listing["status"] in ("failed", "stalled")))


def compare(
    runs: RunsArgument,
    target_loss: Annotated[
        float | None, typer.Option(help="Add the steps, tokens and time to reach this loss.")
    ] = None,
    gpu: GpuOption = None,
    peak_tflops: PeakOption = None,
    json: JsonOption = False,
    csv: CsvOption = False,
    formats: FormatsOption = None,
    store: StoreOption = None,
) -> None:
    """Rank a sweep by speed; for two runs, say where their losses part."""
    do_without_pandas()
    from hub.analysis import compare as analysis
    from hub.exports.tables import csv_bytes
    from hub.plain import to_json
    from trainhub.cli.tables import print_comparison

    assumed = hardware(gpu, peak_tflops)
    comparison = analysis.compare(find_runs(runs, store, formats), target_loss, assumed)
    if json:
        print(to_json(comparison, 2))
    elif csv:
        sys.stdout.buffer.write(csv_bytes(comparison.flat()))
    else:
        print_comparison(comparison)


def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT over steps, events and runs.")],
    json: JsonOption = False,
    csv: CsvOption = False,
    store: StoreOption = None,
) -> None:
    """Query the store with DuckDB."""
    from hub.analysis import sql as analysis
    from hub.analysis.overview import Catalogue
    from hub.exports.tables import csv_bytes
    from hub.plain import records, to_json
    from trainhub.cli.tables import print_result

    result = analysis.query(Catalogue(open_store(store)), query, warn)
    if json:
        print(to_json(records(result), 2))
    elif csv:
        columns = (column.to_pylist(maps_as_pydicts="strict") for column in result.columns)
        sys.stdout.buffer.write(csv_bytes([result.column_names, *zip(*columns, strict=True)]))
    else:
        print_result(result)
