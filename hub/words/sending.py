"""What is said of a sent run whose copy may not be up to date."""

from datetime import datetime

from hub.analysis.sending import Sending
from hub.words import spell


def status_word(status: str, lapse: Sending | None) -> str:
    """What stands in a status's place on a page or in a table."""
    return f"sender {lapse.state}" if lapse else status


def lapse_note(lapse: Sending) -> str:
    sender, unsent = f"The sender on {lapse.origin}", spell.size(lapse.behind_bytes)
    if lapse.state == "behind":
        return f"{sender} is {unsent} behind, so the job is further on than this shows; the sender's output says why."
    if lapse.state == "left":
        return f"{sender} ended with {unsent} unsent, so the job went further than this shows."
    return (
        f"{sender} has been silent since {spell.moment(datetime.fromtimestamp(lapse.heard or 0))}, so what the job has "
        "done since is not known. It may be running, or its pod or node may be gone."
    )
