"""What `Recommender.explain` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from html import escape
from itertools import compress
from typing import Any, ClassVar

from connectionmind.answers.drawing import paths_svg
from connectionmind.answers.hops import (
    HOP_COLUMNS,
    Hop,
    as_dicts,
    hop_row,
    nodes_on,
    paths_for_end_user,
)
from connectionmind.answers.tables import Row, Tabular

UNUSED = "The graph also joins the two as follows. The answer does not rest on these paths."


@dataclass(frozen=True, repr=False)
class Explanation(Tabular):
    """Why an item is, or is not, in a user's list.

    Read `standing` first. The frame has a row for each hop of `paths` and `unused_paths`, and a
    notebook draws them.
    """

    _COLUMNS: ClassVar = {"path": int, "is_used": bool, **HOP_COLUMNS}

    user: str
    """The user's id."""
    item: str
    """The item's id."""
    title: str | None
    """The item's title, unless it has none or is somebody else's private place."""
    route: str
    """What made the list: `"policy"`, `"student"`, `"viewing"`, `"related"` or `"query"`."""
    rank: int | None
    """The item's place among all that were ranked, from 1, or `None` if it was not ranked."""
    standing: str
    """The verdict, its causes, and a remedy if one was found to work."""
    reason: str
    """The reason for the user. A listed item has the very one that it has in its answer."""
    paths: list[list[Hop]]
    """The paths that support the item. A listed item has the very ones of its answer."""
    fallback: str | None = None
    """Why the student answered in the policy's place, if it did."""
    shareable: tuple[bool, ...] = ()
    """For each of `paths`, whether the user may see it once strangers' ids are hidden."""
    rank_by_evidence: int | None = None
    """The place that the ranker alone gives the item, if a language model had a part in `rank`."""
    verdict: str = ""
    """One line, which begins with "Yes" or "No"."""
    is_listed: bool = False
    """Whether the item is in the list, or with an `offset` on an earlier page of it."""
    path_shares: list[float] = field(default_factory=list)
    """Each path's share of what all paths add to the score, or empty if that was not measured."""
    unused_paths: list[list[Hop]] = field(default_factory=list)
    """The shortest connections to the user, if the item has no `paths`.

    They are true, but the answer does not rest on them.
    """
    unused_shareable: tuple[bool, ...] = ()
    """For each of `unused_paths`, whether the user may see it once strangers' ids are hidden."""
    asked: Mapping[str, Any] = field(default_factory=dict)
    """The length of the list as `k`, and each other option that was given."""
    change: str | None = None
    """With `since`, how the item's rank has changed, and what else has."""
    earlier: Explanation | None = None
    """With `since`, the explanation as it was then, if the model knew the user and the item."""
    titles: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The titles of the nodes on its paths, by node name."""

    def for_end_user(self) -> Explanation:
        """Give the view that the user may see.

        Returns:
            A copy with only the shareable paths. In them, strangers are named `"user:?"`, and
                only the user's own edges keep their amounts and times.
        """
        paths = paths_for_end_user(self.paths, self.shareable)
        unused = paths_for_end_user(self.unused_paths, self.unused_shareable)
        shown = nodes_on(paths + unused)
        return replace(
            self,
            paths=paths,
            shareable=(True,) * len(paths),
            path_shares=list(compress(self.path_shares, self.shareable)),
            unused_paths=unused,
            unused_shareable=(True,) * len(unused),
            earlier=self.earlier and self.earlier.for_end_user(),
            titles={name: self.titles[name] for name in shown if name in self.titles},
        )

    def to_dict(self) -> dict[str, Any]:
        """Give the explanation as JSON can hold it.

        Returns:
            Its fields, without `shareable` and `unused_shareable`.
        """
        fields = dict(vars(self))
        del fields["shareable"], fields["unused_shareable"]
        return fields | {
            "paths": as_dicts(self.paths),
            "unused_paths": as_dicts(self.unused_paths),
            "earlier": self.earlier and self.earlier.to_dict(),
        }

    @property
    def request_in_words(self) -> str:
        """What was asked, as in `"top 10; where: category=Museum"`."""
        if not self.asked:
            return ""
        parts = [f"top {self.asked['k']}"]
        for name, value in self.asked.items():
            if name != "k":
                parts.append(f"{name}: {_in_words(value)}")
        return "; ".join(parts)

    @property
    def _heading(self) -> str:
        return f"{self.title or self.item} for user {self.user}? {self.verdict}"

    def _rows(self) -> list[Row]:
        rows: list[Row] = []
        for number, path in enumerate(self.paths + self.unused_paths, 1):
            is_used = number <= len(self.paths)
            rows += [(number, is_used, *hop_row(hop, self.titles)) for hop in path]
        return rows

    def _repr_html_(self) -> str:
        sentences = [self.standing, self.change]
        if self.is_listed or self.paths:
            sentences.append(f"{self.reason}.")
        parts = [f"<p><b>{escape(self.title or self.item)}</b>, for user {escape(self.user)}</p>"]
        parts += [f"<p>{escape(sentence)}</p>" for sentence in sentences if sentence]
        parts.append(paths_svg(self.paths, self.titles))
        if self.unused_paths:
            parts += [f"<p>{UNUSED}</p>", paths_svg(self.unused_paths, self.titles, is_used=False)]
        return "".join(parts)


def _in_words(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} = {_in_words(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_in_words, value))
    return str(value)
