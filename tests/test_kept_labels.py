"""Labels through the Python API, and where a run is not read from its own folder."""

from jobs import console, state
from support import steps, write

import trainhub
from hub.errors import StoreUnwritable
from hub.ingest import lookup
from hub.ingest.format_choice import FormatChoice
from hub.ingest.survey import Survey
from hub.ingest.task import Outcome, ingest_job
from hub.sources.discover import discover


def test_an_absorbed_runs_labels_and_facts_go_to_the_run_that_stays(work, store):
    hub = trainhub.open()
    (main,) = hub.ingest(write(work / "train.log", console(5, 5)))
    state(work / "out" / "checkpoint-40", 40)
    (other,) = hub.ingest(work / "out")
    hub.label(main, tag="mine", note="stays")
    hub.label(other, tag=["theirs", "too"], note="goes")
    store.set_facts(main, {"gpu": "H100"})
    write(work / "train.log", console(5, 55))
    (job,) = Survey(store, FormatChoice()).plan(discover([str(work)])).jobs
    store.set_facts(other, {"gpu": "A100", "seq_length": 512})  # any earlier, they would keep the runs apart
    ingest_job(job, store.path, FormatChoice(), again=False)
    assert store.names() == [main] and store.facts(main) == {"gpu": "H100", "seq_length": 512}
    assert hub.label("*", untag="too") == {main: {"tags": ["mine", "theirs"], "note": "stays", "hidden": False}}


def test_a_log_that_is_read_beside_the_store_has_its_labels(work, monkeypatch):
    hub, log = trainhub.open(), write(work / "train.log", steps(1, 5))
    hub.ingest(log)
    hub.label(log, tag="base", hidden=True)
    write(log, steps(1, 9))
    monkeypatch.setattr(lookup, "ingest_job", lambda *_, **__: Outcome(errors=[StoreUnwritable()]))
    shown = hub.show(log)
    assert (len(hub.steps(log)), shown["tags"], shown["hidden"]) == (9, ["base"], True)
    namesakes = (write(work / folder / "job.log", steps(1, last)) for folder, last in (("a", 3), ("b", 4)))
    assert sorted(run["last_step"] for run in hub.compare(*namesakes)["runs"]) == [3, 4]
