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
"""Each genre's theme, and the nouns in its films' titles."""
MOOD_OF_ADJECTIVE = {
    "Silent": "slow",
    "Lost": "slow",
    "Last": "dark",
    "Crimson": "dark",
    "Golden": "warm",
    "Little": "warm",
    "Wild": "fast",
    "Restless": "fast",
}
START = 1_704_067_200_000  # 1 January 2024, in milliseconds
DAY = 86_400_000
PICKS_PER_USER = 18
SHARE_FROM_FRIENDS = 0.3


def generate_demo(users: int = 400, seed: int = 0) -> Dataset:
    """Members pick films by their genre and mood, or because a friend has watched them."""
    random = np.random.default_rng(seed)
    films = _films()
    genres = random.choice(list(GENRES), users)  # [users]
    moods = random.choice(sorted(set(MOOD_OF_ADJECTIVE.values())), users)  # [users]
    appeal = random.lognormal(0, 0.8, films.height)  # [films]

    # A member's favourite genre makes a film 16 times as likely, and their favourite mood 5 times.
    has_genre = genres[:, None] == films["category"].to_numpy()  # [users, films]
    has_mood = moods[:, None] == films["mood"].to_numpy()  # [users, films]
    preferences = appeal * (1 + 15 * has_genre) * (1 + 4 * has_mood)  # [users, films]

    friends = _draw_friends(genres, random)
    viewings = _draw_viewings(films["item"], preferences, friends, random)
    tags = films.unpivot(["theme", "mood"], index="item", value_name="tag")
    return Dataset.from_frames(
        interactions=viewings,
        friends=_friendships(friends),
        items=films.select("item", "title", "category"),
        tags=tags.select("item", "tag"),
    )


def _films() -> pl.DataFrame:
    rows = []
    for genre, (theme, nouns) in GENRES.items():
        for (adjective, mood), noun in product(MOOD_OF_ADJECTIVE.items(), nouns.split()):
            title = f"The {adjective} {noun}"
            rows.append({"title": title, "category": genre, "theme": theme, "mood": mood})
    return pl.DataFrame(rows).with_columns(item=pl.format("film-{}", pl.int_range(1, pl.len() + 1)))


def _draw_friends(genres: np.ndarray, random: np.random.Generator) -> list[set[int]]:
    """Each member befriends two others, and prefers those who have the same favourite genre."""
    users = len(genres)
    friends: list[set[int]] = [set() for _ in range(users)]
    for user in range(users):
        affinity = 1.0 + 6 * (genres == genres[user])  # [users]
        affinity[user] = 0
        chosen = random.choice(users, 2, replace=False, p=affinity / affinity.sum())
        for friend in chosen.tolist():
            friends[user].add(friend)
            friends[friend].add(user)
    return friends


def _draw_viewings(
    film_ids: pl.Series,
    preferences: np.ndarray,
    friends: list[set[int]],
    random: np.random.Generator,
) -> pl.DataFrame:
    """A year of viewings in time order. No member watches a film twice."""
    users = len(friends)
    films = len(film_ids)
    activity = random.lognormal(0, 0.5, users)
    viewers = random.choice(users, PICKS_PER_USER * users, p=activity / activity.sum())
    seconds = np.sort(random.integers(0, 365 * DAY // 1000, len(viewers)))

    watched: list[list[int]] = [[] for _ in range(users)]
    rows = []
    for user, second in zip(viewers, seconds, strict=True):
        heard_of = [film for friend in sorted(friends[user]) for film in watched[friend][-5:]]
        if heard_of and random.random() < SHARE_FROM_FRIENDS:
            film = int(random.choice(heard_of))
        else:
            film = int(random.choice(films, p=preferences[user] / preferences[user].sum()))
        if film not in watched[user]:
            watched[user].append(film)
            rows.append((_member_id(user), film_ids[film], START + 1000 * int(second)))
    return pl.DataFrame(rows, schema=["user", "item", "time"], orient="row")


def _friendships(friends: list[set[int]]) -> pl.DataFrame:
    rows = []
    for user, theirs in enumerate(friends):
        for friend in sorted(theirs):
            if user < friend:
                rows.append((_member_id(user), _member_id(friend)))
    return pl.DataFrame(rows, schema=["user", "friend"], orient="row")


def _member_id(user: int) -> str:
    return f"member-{user + 1}"
