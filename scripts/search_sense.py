"""The precision and recall of what a search marks as matches, by the labels in searches.toml.

python scripts/search_sense.py MODEL making|final [--show]
"""

import re
import sys
import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from connectionmind import Recommender
from connectionmind.answers.strangers import open_to_all

USER_COUNT = 5
LIST_LENGTH = 10

Venues = dict[str, tuple[str, str | None]]
"""Each item's title and category."""


def read_searches(half: str) -> list[dict[str, Any]]:
    """Every other search was used in making the rules. The rest are for the final score."""
    text = Path(__file__).with_name("searches.toml").read_text(encoding="utf-8")
    first = 1 if half == "final" else 0
    return tomllib.loads(text)["searches"][first::2]


def true_matches(search: dict[str, Any], venues: Venues) -> set[str]:
    return {
        item
        for item, (title, category) in venues.items()
        if category in search["in"] or re.search(search["named"], title, re.IGNORECASE)
    }


def marked_matches(model: Recommender, user: str, query: str) -> list[str]:
    answer = model.recommend(user, LIST_LENGTH, query=query)
    return [entry.item for entry in answer if entry.matches]


def main(folder: str, half: str, *options: str) -> None:
    model = Recommender.load(folder)
    users = np.random.default_rng(0).permutation(model.users())[:USER_COUNT].tolist()
    rows = model.model.dataset.items["item", "title", "category"].rows()
    venues = {item: (title or "", category) for item, title, category in rows}
    is_open = open_to_all(model.graph)

    all_marked = all_right = all_places = all_filled = 0
    for search in read_searches(half):
        true = true_matches(search, venues)
        # A private venue is offered only to its regulars, so no list is expected to have it.
        offered = sum(bool(is_open[model.graph.nodes.number(f"item:{item}")]) for item in true)
        lists = [marked_matches(model, user, search["text"]) for user in users]
        hits = [len(true.intersection(items)) for items in lists]
        marked = sum(map(len, lists))
        places = USER_COUNT * min(offered, LIST_LENGTH)

        all_marked += marked
        all_right += sum(hits)
        all_places += places
        all_filled += sum(min(count, offered) for count in hits)
        if "--show" in options:
            wrong = {venues[item] for items in lists for item in items if item not in true}
            print(f"{search['text']}: {sum(hits)} of {marked} marked, of {places}", *wrong)

    precision = all_right / all_marked
    print(f"Of {all_marked:,} items marked as matches, {precision:.1%} are.")
    recall = all_filled / all_places
    print(f"Of the {all_places:,} places that true matches could fill, they fill {recall:.1%}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
