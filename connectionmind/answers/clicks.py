"""Click-through by route and model. Its intervals allow for one person's clicks being alike."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import polars as pl

from connectionmind.answers.tables import Row, Tabular

Z_95 = 1.96
"""The standard errors on each side of a 95% interval."""
GROUPS = ("model_trained", "model_version", "route", "arm")
"""The columns that together name one group of impressions."""


class Rate(NamedTuple):
    """The click-through rate of one group of impressions."""

    people: int
    """How many different people saw them."""
    impressions: int
    """How many places of answers were shown."""
    clicks: int
    """How many of those were clicked."""
    rate: float
    """The clicks divided by the impressions."""
    low: float
    """The lower end of the rate's 95% interval."""
    high: float
    """The upper end of that interval."""


class Gain(NamedTuple):
    """How the policy's click-through compares with its control's, under one training."""

    model_trained: str
    """When the model was trained, in ISO 8601."""
    heavy: Rate
    """The rate of the heavy users whom the router sent to the policy."""
    control: Rate
    """The rate of the heavy users who were held on the student."""
    difference: float
    """The rate of `heavy` less that of `control`."""
    low: float
    """The lower end of the difference's 95% interval."""
    high: float
    """The upper end of that interval."""


@dataclass(frozen=True, repr=False)
class ClickThrough(Tabular):
    """Click-through rates with 95% intervals. Its frame has a row for each of `rates`."""

    _COLUMNS: ClassVar = dict.fromkeys(GROUPS, str) | Rate.__annotations__

    rates: dict[tuple[str, ...], Rate]
    """Each group's rate, by its time of training, model version, route and arm.

    The arm is `"heavy"` for users whom the router sent to the policy, `"control"` for those whom
    `control_share` held on the student, and `"other"` for the rest.
    """
    gains: list[Gain]
    """The comparison of `"heavy"` with `"control"`, for each training that has both."""

    def to_dict(self) -> dict[str, Any]:
        """Give the result as JSON can hold it.

        Returns:
            The frame's rows as `rates`, and the `gains`.
        """
        gains = [
            gain._asdict() | {"heavy": gain.heavy._asdict(), "control": gain.control._asdict()}
            for gain in self.gains
        ]
        return {"rates": self.to_frame().to_dicts(), "gains": gains}

    @property
    def _heading(self) -> str:
        clicks = sum(rate.clicks for rate in self.rates.values())
        impressions = sum(rate.impressions for rate in self.rates.values())
        return f"{clicks:,} clicks on {impressions:,} impressions"

    def _rows(self) -> list[Row]:
        return [(*group, *rate) for group, rate in self.rates.items()]


def click_through(counts: pl.DataFrame) -> ClickThrough:
    """`counts` is what `FeedbackLog.counts` gives."""
    by_group = counts.partition_by(GROUPS, as_dict=True)
    rates = {group: _rate(rows) for group, rows in sorted(by_group.items())}

    # An answer that fell back to the student stays with the policy's arm, whose cost it is.
    by_arm = counts.partition_by("model_trained", "arm", as_dict=True)
    gains = []
    for trained, arm in sorted(by_arm):
        if arm == "control" and (trained, "heavy") in by_arm:
            heavy = _rate(by_arm[trained, "heavy"])
            control = _rate(by_arm[trained, "control"])
            gains.append(_gain(trained, heavy, control))
    return ClickThrough(rates, gains)


def _rate(counts: pl.DataFrame) -> Rate:
    """Wilson's interval, with an effective sample size that allows for clustering by person."""
    by_person = counts.group_by("person").agg(pl.col("impressions", "clicks").sum())
    shown = by_person["impressions"].to_numpy()  # [people]
    clicked = by_person["clicks"].to_numpy()  # [people]
    people = len(shown)
    impressions = int(shown.sum())
    rate = float(clicked.sum() / impressions)

    # variance = Σ (clicked - rate · shown)² / impressions² · people / (people - 1)
    squares = float(((clicked - rate * shown) ** 2).sum())
    variance = squares / impressions**2 * people / max(people - 1, 1)
    # So many independent impressions would give that variance.
    effective = min(rate * (1 - rate) / variance, impressions) if variance > 0 else people

    shrinkage = 1 + Z_95**2 / effective
    centre = (rate + Z_95**2 / (2 * effective)) / shrinkage
    error = math.sqrt(rate * (1 - rate) / effective + Z_95**2 / (4 * effective**2))
    spread = Z_95 * error / shrinkage
    low = max(centre - spread, 0.0)
    high = min(centre + spread, 1.0)
    return Rate(people, impressions, int(clicked.sum()), rate, low, high)


def _gain(trained: str, heavy: Rate, control: Rate) -> Gain:
    """Newcombe's interval, from the two Wilson intervals."""
    difference = heavy.rate - control.rate
    low = difference - math.hypot(heavy.rate - heavy.low, control.high - control.rate)
    high = difference + math.hypot(heavy.high - heavy.rate, control.rate - control.low)
    return Gain(trained, heavy, control, difference, low, high)
