"""`trainhub check`."""

from typing import Annotated

import typer

from hub.errors import HubError
from hub.words.spell import printable
from trainhub.cli.common import do_without_pandas, finder
from trainhub.cli.options import FormatsOption, JsonOption, RunArgument, StoreOption


def _limit(given: str | None, flag: str, *, percent: bool = False) -> float | None:
    from hub.analysis.gate import read_limit

    try:
        return None if given is None else read_limit(given, percent=percent)
    except HubError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def check(
    run: RunArgument,
    against: Annotated[str, typer.Option(metavar="RUN", help="The reference: a name or a log's path.")],
    max_loss_diff: Annotated[
        str | None, typer.Option(metavar="X", help="The largest absolute difference of the losses at equal steps.")
    ] = None,
    max_slowdown: Annotated[
        str | None, typer.Option(metavar="FRACTION", help="How much more time the same work may take: 0.05 or 5%.")
    ] = None,
    json: JsonOption = False,
    formats: FormatsOption = None,
    store: StoreOption = None,
) -> None:
    """Exit with 1 if a run failed, went NaN, lacks steps or strays from a reference; for CI."""
    do_without_pandas()
    from hub.analysis.gate import gate
    from hub.plain import to_json
    from hub.words.gate import gate_json

    limits = _limit(max_loss_diff, "--max-loss-diff"), _limit(max_slowdown, "--max-slowdown", percent=True)
    result = gate_json(gate(*finder(store, formats).pair(run, against), *limits))
    if json:
        print(to_json(result, 2))
    else:
        for verdict in result["checks"]:
            print(printable(f"{'ok' if verdict.passed else 'FAIL':<5}{verdict.name:<8}{verdict.message}"))
    raise typer.Exit(0 if result["passed"] else 1)
