"""Click-through by route and model, with intervals that allow for one person's clicks being alike."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import polars as pl

from connectionmind.answers.tables import Tabular

Z = 1.96
GROUPS = ("model_trained", "model_version", "route", "arm")


class Rate(NamedTuple):
    people: int
    impressions: int
    clicks: int
    rate: float
    low: float
    high: float


class Gain(NamedTuple):
    """Of the heavy users whom the router gave the policy, less the control's, under one training."""

    model_trained: str
    heavy: Rate
    control: Rate
    difference: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class ClickThrough(Tabular):
    """Intervals are 95%."""

    _COLUMNS: ClassVar = dict.fromkeys(GROUPS, str) | Rate.__annotations__

    rates: dict[tuple[str, ...], Rate]
    """By training, version, route and arm."""
    gains: list[Gain]

    def to_dict(self) -> dict[str, Any]:
        gains = [
            gain._asdict() | {"heavy": gain.heavy._asdict(), "control": gain.control._asdict()}
            for gain in self.gains
        ]
        return {"rates": self.to_frame().to_dicts(), "gains": gains}

    @property
    def _heading(self) -> str:
        clicks = sum(rate.clicks for rate in self.rates.values())
        return f"{clicks:,} clicks on {sum(rate.impressions for rate in self.rates.values()):,} impressions"

    def _rows(self) -> list[tuple[Any, ...]]:
        return [(*group, *rate) for group, rate in self.rates.items()]


def click_through(counts: pl.DataFrame) -> ClickThrough:
    """`counts` are a FeedbackLog's."""
    rates = {
        group: _rate(rows)
        for group, rows in sorted(counts.partition_by(GROUPS, as_dict=True).items())
    }
    # An answer that fell back to the student stays with the policy's arm, whose cost it is.
    by_arm = counts.partition_by("model_trained", "arm", as_dict=True)
    gains = [
        _gain(trained, _rate(by_arm[trained, "heavy"]), _rate(by_arm[trained, "control"]))
        for trained, arm in sorted(by_arm)
        if arm == "control" and (trained, "heavy") in by_arm
    ]
    return ClickThrough(rates, gains)


def _rate(counts: pl.DataFrame) -> Rate:
    """Wilson's interval, on the number of independent impressions that would give the variance between people."""
    by_person = counts.group_by("person").agg(pl.col("impressions", "clicks").sum())
    shown, clicked = by_person["impressions"].to_numpy(), by_person["clicks"].to_numpy()
    people = len(shown)
    impressions = int(shown.sum())
    rate = float(clicked.sum() / impressions)
    variance = (
        float(((clicked - rate * shown) ** 2).sum()) / impressions**2 * people / max(people - 1, 1)
    )
    effective = min(rate * (1 - rate) / variance, impressions) if variance > 0 else people

    shrinkage = 1 + Z**2 / effective
    centre = (rate + Z**2 / (2 * effective)) / shrinkage
    spread = Z * math.sqrt(rate * (1 - rate) / effective + Z**2 / (4 * effective**2)) / shrinkage
    return Rate(
        people,
        impressions,
        int(clicked.sum()),
        rate,
        max(centre - spread, 0.0),
        min(centre + spread, 1.0),
    )


def _gain(trained: str, heavy: Rate, control: Rate) -> Gain:
    """Newcombe's interval, from the two Wilson intervals."""
    difference = heavy.rate - control.rate
    low = difference - math.hypot(heavy.rate - heavy.low, control.high - control.rate)
    high = difference + math.hypot(heavy.high - heavy.rate, control.rate - control.low)
    return Gain(trained, heavy, control, difference, low, high)
