"""Reads and changes the labels of runs and chains. A run whose rows are damaged can be labelled too."""

from collections.abc import Sequence

from hub.analysis.catalogue import Catalogue
from hub.store.labels import LabelChange, Labels, of_chain


def label(catalogue: Catalogue, names: Sequence[str], change: LabelChange) -> dict[str, Labels]:
    """Returns the labels that each has afterwards. An unknown name or a passed limit changes none of them."""
    store = catalogue.store
    others = {name for name in names if name not in store}
    chains = {name: chain for name, chain in catalogue.chains().by_name.items() if name in others} if others else {}

    def current() -> dict[str, Labels]:
        return {
            name: of_chain([store.labels(job) for job in chains[name].members])
            if name in chains
            else store.labels(name).of_run()
            for name in names
        }

    before = current()
    if not change:
        return before
    for name, labels in before.items():
        change.check_room(name, labels)
    jobs = [job for chain in chains.values() for job in chain.members]
    store.set_labels(change, runs=[name for name in before if name not in chains], jobs_of_chains=jobs)
    return current()
