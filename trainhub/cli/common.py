"""Options and helpers that several commands share."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from hub.errors import HubError
from hub.words.spell import printable

if TYPE_CHECKING:
    from hub.ingest.format_choice import FormatChoice
    from hub.store.folder import Store
    from hub.store.reader import Run
    from parsers.model.records import Config

StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="DIR", help="The store's folder. [default: $TRAINHUB_STORE or .trainhub]"),
]
RunOption = Annotated[str | None, typer.Option("--run", metavar="NAME", help="Make all the logs one run of this name.")]
FormatOption = Annotated[str | None, typer.Option("--format", metavar="NAME", help="Read as this format only.")]
FormatsOption = Annotated[
    list[str] | None, typer.Option("--formats", metavar="FILE", help="A TOML file of your own formats and signatures.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
CsvOption = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
GpuOption = Annotated[str | None, typer.Option("--gpu", metavar="NAME", help="The GPU, for MFU: H100, A800, 910B...")]
PeakOption = Annotated[float | None, typer.Option("--peak-tflops", min=0.001, help="One GPU's dense peak, for MFU.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's name, or a log's path.")]
RunsArgument = Annotated[list[str], typer.Argument(metavar="RUN...", help="Names, patterns, logs or folders of logs.")]


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def open_store(path: str | None) -> "Store":
    from hub.store.folder import Store

    return Store(path)


def choose_formats(format: str | None = None, files: Sequence[str] | None = None) -> "FormatChoice":
    from hub.ingest.format_choice import FormatChoice, registry

    choice = FormatChoice.load(format, files or ())
    for broken in registry(choice).broken:
        warn(broken)
    return choice


def find_runs(references: Sequence[str], store: str | None, formats: Sequence[str] | None = None) -> "list[Run]":
    from functools import cache

    from hub.ingest import once

    return once.find_runs(references, open_store(store), cache(lambda: choose_formats(None, formats)))


def find_run(reference: str, store: str | None, formats: Sequence[str] | None = None) -> "Run":
    found = find_runs([reference], store, formats)
    if len(found) > 1:
        raise HubError(
            f"{reference} holds {len(found)} runs, such as {found[0].name}; name one, or use `trainhub compare`."
        )
    return found[0]


def hardware(gpu: str | None, peak_tflops: float | None) -> "Config":
    from hub.analysis import flops

    if gpu and not peak_tflops and not flops.peak_tflops(gpu):
        raise HubError(f"The peak of {gpu} is not known; give --peak-tflops, or one of {', '.join(flops.PEAKS)}.")
    return ({"gpu": gpu} if gpu else {}) | ({"peak_tflops": peak_tflops} if gpu or peak_tflops else {})


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def do_without_pandas() -> None:
    """Arrow imports pandas, where it can, for its first array: more time and memory than a small log takes in all."""
    sys.meta_path.insert(0, _NoPandas())
