"""`trainhub runs`."""

from trainhub.cli.common import do_without_pandas, open_store
from trainhub.cli.options import JsonOption, StoreOption


def runs(json: JsonOption = False, store: StoreOption = None) -> None:
    """List the runs in the store."""
    do_without_pandas()
    from hub.analysis.overview import Catalogue
    from trainhub.cli.terminal.tables import print_runs

    print_runs(Catalogue(open_store(store)), None, json)
