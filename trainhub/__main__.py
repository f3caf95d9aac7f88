"""Starts the command line."""

import sys


def main() -> None:
    # A sender runs beside every job, and Typer would be a third of its memory.
    if sys.argv[1:2] == ["send"]:
        from hub.send.command import main as send

        sys.exit(send("trainhub send", sys.argv[2:]))
    from trainhub.cli import main as any_other

    any_other()


if __name__ == "__main__":
    main()
