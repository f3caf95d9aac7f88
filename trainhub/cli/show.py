"""`trainhub show`."""

from typing import Annotated

import typer

from trainhub.cli.common import do_without_pandas, finder, hardware
from trainhub.cli.options import FormatsOption, GpuOption, JsonOption, PeakOption, RunArgument, StoreOption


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
    from hub.words.summary import summary_json
    from trainhub.cli.terminal.summary import print_summary

    assumed = hardware(gpu, peak_tflops)
    summary = summarise(finder(store, formats).one(run), assumed)
    if json:
        print(to_json(summary_json(summary), 2))
    else:
        print_summary(summary)
    raise typer.Exit(int(exit_status and summary.status in ("failed", "stalled")))
