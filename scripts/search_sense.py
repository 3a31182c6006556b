"""How many of the items that a search marks as matches are, by the labels in searches.toml.

python scripts/search_sense.py MODEL making|final [--show]
"""

import re
import sys
import tomllib
from pathlib import Path

import numpy as np

from connectionmind import Recommender
from connectionmind.answers.strangers import open_to_all

USERS = 5
K = 10


def main(folder: str, half: str, *options: str) -> None:
    model = Recommender.load(folder)
    searches = tomllib.loads(Path(__file__).with_name("searches.toml").read_text(encoding="utf-8"))[
        "searches"
    ]
    users = np.random.default_rng(0).permutation(model.users())[:USERS].tolist()
    venues = {
        item: (title or "", category)
        for item, title, category in model.model.dataset.items["item", "title", "category"].rows()
    }
    is_open = open_to_all(model.graph)
    marked = right = wanted = found = 0
    for search in searches[half == "final" :: 2]:
        true = {
            item
            for item, (title, category) in venues.items()
            if category in search["in"] or re.search(search["named"], title, re.IGNORECASE)
        }
        offered = sum(bool(is_open[model.graph.nodes.number(f"item:{item}")]) for item in true)
        lists = [
            [
                entry.item
                for entry in model.recommend(user, K, query=search["text"])
                if entry.matches
            ]
            for user in users
        ]
        hits = [len(true.intersection(items)) for items in lists]
        marked += sum(map(len, lists))
        right += sum(hits)
        wanted += USERS * min(offered, K)
        found += sum(min(count, offered) for count in hits)
        if "--show" in options:
            wrong = {venues[item] for items in lists for item in items if item not in true}
            print(
                f"{search['text']}: {sum(hits)} of {sum(map(len, lists))} marked, of {USERS * min(offered, K)}",
                *wrong,
            )
    print(f"Of {marked:,} items marked as matches, {right / marked:.1%} are.")
    print(f"Of the {wanted:,} places that true matches could fill, they fill {found / wanted:.1%}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
