"""Several lists for one screen, with no item twice."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from connectionmind.answers.options import Options
from connectionmind.answers.results import Answer
from connectionmind.answers.tables import Row, Tabular
from connectionmind.errors import OptionError

MOST_SHELVES = 20


class Shelves(Tabular, dict[str, Answer]):
    """Several lists for one screen, as a dictionary from each shelf's name to its `Answer`.

    Its frame has a row for each item of each shelf.
    """

    _COLUMNS: ClassVar = {
        "shelf": str,
        "rank": int,
        "item": str,
        "title": str,
        "score": float,
        "reason": str,
    }

    def for_end_user(self) -> "Shelves":
        """Give the view that the user may see.

        Returns:
            A copy in which each answer is as `Answer.for_end_user` gives it.
        """
        return Shelves({name: answer.for_end_user() for name, answer in self.items()})

    def to_dict(self) -> dict[str, Any]:
        """Give the shelves as JSON can hold them.

        Returns:
            Each shelf's name, with its answer as `Answer.to_dict` gives it.
        """
        return {name: answer.to_dict() for name, answer in self.items()}

    @property
    def _heading(self) -> str:
        return f"{len(self)} shelves"

    def _rows(self) -> list[Row]:
        return [
            (name, rank, entry.item, entry.title, entry.score, entry.reason)
            for name, answer in self.items()
            for rank, entry in enumerate(answer, 1)
        ]

    def _labels(self) -> list[str]:
        return list(self)


def filled_shelves(
    shelves: Mapping[str, Mapping[str, Any]],
    common: Mapping[str, Any],
    answer: Callable[[int, dict[str, Any]], Answer],
) -> Shelves:
    """Fills the shelves in order, each from the items that the earlier ones left.

    An item that a later shelf pins is kept for it. `answer` takes a shelf's `k` and its options.
    """
    if not isinstance(shelves, Mapping) or not 0 < len(shelves) <= MOST_SHELVES:
        example = '{"For you": {"k": 10}}'
        raise OptionError(f"shelves are 1 to {MOST_SHELVES} names with their options, as {example}")
    asked = {name: {**common, **own} for name, own in shelves.items()}
    lengths = {name: given.pop("k", 10) for name, given in asked.items()}
    options = {name: Options(**given) for name, given in asked.items()}
    if any(each.offset for each in options.values()):
        raise OptionError(
            "shelves take no offset; for more of one, "
            "ask recommend to exclude what is on the screen"
        )
    # Of two shelves that pin one item, the first gets it.
    pinned_on = {item: name for name in reversed(options) for item in options[name].pins}
    excluded_everywhere = Options(exclude=common.get("exclude", ())).excluded_ids

    filled = Shelves()
    shown: list[str] = []
    for name, given in asked.items():
        reserved = [item for item, shelf in pinned_on.items() if shelf != name]
        excluded = [*excluded_everywhere, *options[name].excluded_ids, *shown, *reserved]
        filled[name] = answer(lengths[name], given | {"exclude": excluded})
        shown += [entry.item for entry in filled[name]]
    return filled
