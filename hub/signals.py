"""Signals that are meant for the job, and must not end what runs beside it."""

import signal

WARNINGS = ("SIGUSR1", "SIGUSR2")  # Slurm's, before the time limit


def ignore(*names: str) -> None:
    """Those that this system has."""
    for name in names:
        if hasattr(signal, name):
            signal.signal(signal.Signals[name], signal.SIG_IGN)
