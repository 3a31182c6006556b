"""What `Recommender.explain` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from html import escape
from itertools import compress
from typing import Any, ClassVar

from connectionmind.answers.drawing import paths_svg
from connectionmind.answers.results import HOP_COLUMNS, Hop, as_dicts, hop_row, nodes_on, shared
from connectionmind.answers.tables import Tabular

UNUSED = "The graph also joins the two as follows. The answer does not rest on these paths."


@dataclass(frozen=True, repr=False)
class Explanation(Tabular):
    """Its frame has a row for each hop."""

    _COLUMNS: ClassVar = {"path": int, "is_used": bool, **HOP_COLUMNS}

    user: str
    item: str
    title: str | None
    route: str
    rank: int | None
    """Its place among the items that were ranked for the request; None if it is not one of them."""
    standing: str
    """The verdict, and then its causes and any remedy that works."""
    reason: str
    """For a listed item the very one that its answer has, as are the paths."""
    paths: list[list[Hop]]
    """Those that add to its score."""
    fallback: str | None = None
    shareable: tuple[bool, ...] = ()
    rank_by_evidence: int | None = None
    """Where a language model had a part in `rank`: the place that the ranker alone gives it."""
    verdict: str = ""
    """One line, which begins with "Yes" or "No"."""
    is_listed: bool = False
    path_shares: list[float] = field(default_factory=list)
    unused_paths: list[list[Hop]] = field(default_factory=list)
    """Where it has no `paths`, the shortest connections. They are true, and are no evidence."""
    unused_shareable: tuple[bool, ...] = ()
    asked: Mapping[str, Any] = field(default_factory=dict)
    """The length of the list, and each other option that was given."""
    change: str | None = None
    """With `since`: how its rank has changed, and what else has."""
    earlier: Explanation | None = None
    """With `since`: its explanation then, if the model knew the user and the item."""
    titles: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Of the nodes on its paths."""

    def for_end_user(self) -> Explanation:
        paths = shared(self.paths, self.shareable)
        unused = shared(self.unused_paths, self.unused_shareable)
        return replace(
            self,
            paths=paths,
            shareable=(True,) * len(paths),
            path_shares=list(compress(self.path_shares, self.shareable)),
            unused_paths=unused,
            unused_shareable=(True,) * len(unused),
            earlier=self.earlier and self.earlier.for_end_user(),
            titles={
                name: self.titles[name] for name in nodes_on(paths + unused) if name in self.titles
            },
        )

    def to_dict(self) -> dict[str, Any]:
        known = {
            name: value for name, value in vars(self).items() if not name.endswith("shareable")
        }
        return known | {
            "paths": as_dicts(self.paths),
            "unused_paths": as_dicts(self.unused_paths),
            "earlier": self.earlier and self.earlier.to_dict(),
        }

    @property
    def request_in_words(self) -> str:
        """As in "top 10; where: category=Museum"."""
        options = [
            f"{name}: {_in_words(value)}" for name, value in self.asked.items() if name != "k"
        ]
        return "; ".join([f"top {self.asked['k']}", *options]) if self.asked else ""

    @property
    def _heading(self) -> str:
        return f"{self.title or self.item} for user {self.user}? {self.verdict}"

    def _rows(self) -> list[tuple[Any, ...]]:
        paths = enumerate(self.paths + self.unused_paths, 1)
        return [
            (number, number <= len(self.paths), *hop_row(hop, self.titles))
            for number, path in paths
            for hop in path
        ]

    def _repr_html_(self) -> str:
        sentences = [
            self.standing,
            self.change,
            f"{self.reason}." if self.is_listed or self.paths else None,
        ]
        parts = [f"<p><b>{escape(self.title or self.item)}</b>, for user {escape(self.user)}</p>"]
        parts += [f"<p>{escape(sentence)}</p>" for sentence in sentences if sentence]
        parts.append(paths_svg(self.paths, self.titles))
        if self.unused_paths:
            parts += [f"<p>{UNUSED}</p>", paths_svg(self.unused_paths, self.titles, is_used=False)]
        return "".join(parts)


def _in_words(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} = {_in_words(each)}" for name, each in value.items())
    return ", ".join(map(_in_words, value)) if isinstance(value, list | tuple) else str(value)
