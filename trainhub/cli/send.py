"""`trainhub send`. Its arguments are parsed by the code that `send.pyz` runs too."""

import typer

AS_GIVEN = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def send(context: typer.Context) -> None:
    """Send logs to a hub that shares no file system with the job."""
    from hub.send.command import main

    raise typer.Exit(main("trainhub send", context.args))
