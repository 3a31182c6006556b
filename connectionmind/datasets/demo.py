"""A small generated film club: every person, film and viewing is made up."""

from itertools import product

import numpy as np
import polars as pl

from connectionmind.datasets.dataset import Dataset

GENRES = {
    "Science fiction": ("space", "Orbit Signal Android Comet Colony Reactor"),
    "Mystery": ("detective", "Alibi Witness Cipher Motive Inquest Locket"),
    "Western": ("frontier", "Canyon Saddle Marshal Prairie Stagecoach Outpost"),
    "Romance": ("love story", "Letter Waltz Promise Summer Serenade Wedding"),
    "Sea adventure": ("sailing", "Harbour Voyage Reef Lighthouse Compass Tide"),
    "Fantasy": ("magic", "Dragon Crown Spell Tower Griffin Forest"),
}
MOODS = {"Silent": "slow", "Lost": "slow", "Last": "dark", "Crimson": "dark", "Golden": "warm", "Little": "warm",
         "Wild": "fast", "Restless": "fast"}  # fmt: skip
START, DAY = 1_704_067_200_000, 86_400_000  # 1 January 2024


def generate_demo(users: int = 400, seed: int = 0) -> Dataset:
    """Members pick films by their genre and mood, or because a friend has watched them."""
    random = np.random.default_rng(seed)
    films = pl.DataFrame(
        [
            {"title": f"The {word} {noun}", "category": genre, "theme": theme, "mood": mood}
            for genre, (theme, nouns) in GENRES.items()
            for (word, mood), noun in product(MOODS.items(), nouns.split())
        ]
    ).with_columns(item=pl.format("film-{}", pl.int_range(1, pl.len() + 1)))
    genres = random.choice(list(GENRES), users)
    moods = random.choice(sorted(set(MOODS.values())), users)
    appeal = random.lognormal(0, 0.8, films.height)
    taste = appeal * (1 + 15 * (genres[:, None] == films["category"].to_numpy()))
    taste *= 1 + 4 * (moods[:, None] == films["mood"].to_numpy())

    friends: list[set[int]] = [set() for _ in range(users)]
    for user in range(users):
        affinity = 1.0 + 6 * (genres == genres[user])
        affinity[user] = 0
        for friend in random.choice(users, 2, replace=False, p=affinity / affinity.sum()).tolist():
            friends[user].add(friend)
            friends[friend].add(user)

    watched: list[list[int]] = [[] for _ in range(users)]
    activity = random.lognormal(0, 0.5, users)
    viewers = random.choice(users, 18 * users, p=activity / activity.sum())
    rows = []
    for user, time in zip(
        viewers, np.sort(random.integers(0, 365 * DAY // 1000, len(viewers))), strict=True
    ):
        heard_of = [film for friend in sorted(friends[user]) for film in watched[friend][-5:]]
        if heard_of and random.random() < 0.3:
            film = int(random.choice(heard_of))
        else:
            film = int(random.choice(films.height, p=taste[user] / taste[user].sum()))
        if film not in watched[user]:
            watched[user].append(film)
            rows.append((f"member-{user + 1}", films["item"][film], START + 1000 * int(time)))

    pairs = [
        (f"member-{a + 1}", f"member-{b + 1}")
        for a in range(users)
        for b in sorted(friends[a])
        if a < b
    ]
    return Dataset.from_frames(
        interactions=pl.DataFrame(rows, schema=["user", "item", "time"], orient="row"),
        friends=pl.DataFrame(pairs, schema=["user", "friend"], orient="row"),
        items=films.select("item", "title", "category"),
        tags=films.unpivot(["theme", "mood"], index="item", value_name="tag").select("item", "tag"),
    )
