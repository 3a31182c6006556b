"""How far a language model moved an item from where the ranker alone puts it in the same walk."""

from connectionmind.answers.listing import ranking
from connectionmind.answers.options import NO_RESTRICTIONS, Restrictions
from connectionmind.exploration import Walk
from connectionmind.students.guided import Guided


def ranks_by_evidence(walk: Walk, restrictions: Restrictions = NO_RESTRICTIONS) -> dict[int, int]:
    """The ranker's own rank for each item that the finished walk may offer.

    It is empty if no language model had a part in the walk's order.
    """
    ranker = walk.environment.ranker
    if isinstance(ranker, Guided) and len(walk.profile.history):
        ranker = ranker.ranker
    elif not len(walk.put_forward):
        return {}
    places = ranking(walk.ranked_with(ranker), restrictions, len(walk.items)).places
    return {item: rank for rank, item in enumerate(walk.items[places].tolist(), 1)}


def move_in_words(rank: int, by_evidence: int, route: str) -> str:
    mover = "The language model" if route == "policy" else "What it learned from the language model"
    by_ranker = "where the evidence alone puts it"
    if rank == by_evidence:
        return f"{mover} left it {by_ranker}."
    direction = "up" if rank < by_evidence else "down"
    return f"{mover} moved it {direction} from number {by_evidence}, {by_ranker}."
