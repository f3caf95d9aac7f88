"""`trainhub formats`."""

from trainhub.cli.common import choose_formats
from trainhub.cli.options import FormatsOption, JsonOption


def formats(formats: FormatsOption = None, json: JsonOption = False) -> None:
    """List the log formats: built in, plugged in, and your own."""
    from hub.ingest.format_choice import registry
    from hub.plain import to_json
    from trainhub.cli.terminal.tables import console, table

    known = registry(choose_formats(None, formats)).describe()
    if json:
        print(to_json(known, 2))
    else:
        console().print(table(["format", "from", "reads"], [list(entry.values()) for entry in known], wrap="reads"))
