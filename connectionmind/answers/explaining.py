"""Why an item is, or is not, in a user's answer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from connectionmind.answers.listing import PATHS_CITED, Case, Entry
from connectionmind.answers.reasons import is_popular, reason
from connectionmind.graphs.paths import MAX_HOPS, Path, shortest_paths


class Account(NamedTuple):
    rank: int | None
    standing: str
    reason: str
    paths: list[Path]


def account_for(case: Case, entries: Sequence[Entry], item: int) -> Account:
    """`entries` is the user's answer, as far as a model ranked it."""
    graph, user = case.surveyor.graph, case.user
    if item in graph.met_items(user, only_disliked=True):
        return Account(None, "The user has met it without liking it, so it is not recommended.", "You have seen it", [])
    rank = next((rank for rank, entry in enumerate(entries, 1) if entry.item == item), None)
    paths: list[Path] = []
    if rank:
        entry = entries[rank - 1]
        paths = [path for path, _ in entry.cited]
        standing = f"The {entry.ranked_by} ranks it number {rank}."
        if not paths and is_popular(graph, item):
            return Account(
                rank, f"{standing} It is there for its popularity, not for a path.", reason(graph, item, []), []
            )
    elif item in graph.met_items(user):
        standing = "The user already has it, and answers leave out repeats."
    elif len(in_pool := np.flatnonzero(case.pool.items == item)):
        prior = case.pool.prior(case.surveyor.blend)
        stronger = int((prior > prior[in_pool[0]]).sum())
        standing = f"It missed the shortlist: {stronger:,} items have stronger evidence."
        paths = [path for path, _ in case.evidence_paths(in_pool)[0]]
    else:
        standing = "It lies outside the user's subgraph, so it was not considered."
    paths = paths or shortest_paths(graph, user, item, PATHS_CITED)
    if not paths:
        return Account(rank, f"{standing} No path of up to {MAX_HOPS} hops was found.", "Not based on your history", [])
    return Account(rank, standing, reason(graph, item, paths), paths)
