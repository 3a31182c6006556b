"""Paths as HTML with an inline SVG and no script, which is all that a notebook will show."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

BOX, GAP, ROW, LETTERS = 150, 110, 34, 22
COLOURS = {"user": "#3f6fe0", "item": "#1a9474", "tag": "#c06a10", "category": "#9a4fc5"}


def entries_html(heading: str, entries: Iterable[Any], titles: Mapping[str, str]) -> str:
    """Each entry has an item, a title, a reason and paths."""
    listed = (
        f"<li><b>{escape(e.title or e.item)}</b><br>{escape(e.reason)}.<br>{paths_svg(e.paths, titles)}</li>"
        for e in entries
    )
    return f"<p>{escape(heading)}</p><ol>{''.join(listed)}</ol>"


def paths_svg(
    paths: Sequence[Sequence[Any]], titles: Mapping[str, str], is_used: bool = True
) -> str:
    """A row for each path. Unused ones are dashed."""
    dashes = "" if is_used else ' stroke-dasharray="4 4"'
    parts = []
    for row, path in enumerate(paths):
        y = ROW * row + ROW // 2
        for column, name in enumerate([path[0].source, *(hop.target for hop in path)]):
            x, (node_type, _, own_id) = column * (BOX + GAP) + 1, name.partition(":")
            label = titles.get(name) or (f"user {own_id}" if node_type == "user" else own_id)
            shown = label if len(label) <= LETTERS else label[: LETTERS - 1] + "…"
            outline = f'rx="6" fill="none" stroke="{COLOURS.get(node_type, "#8793a6")}"'
            parts.append(f'<rect x="{x}" y="{y - 12}" width="{BOX}" height="24" {outline}/>')
            parts.append(
                f'<text x="{x + BOX // 2}" y="{y + 4}"><title>{escape(label)}</title>{escape(shown)}</text>'
            )
        for column, hop in enumerate(path):
            x, relation = column * (BOX + GAP) + BOX + 1, hop.relation.replace("_", " ")[:16]
            parts.append(f'<path d="M{x},{y + 3} h{GAP}" stroke="#8793a6"{dashes}/>')
            arrowed = f"← {relation}" if hop.reversed else f"{relation} →"
            parts.append(f'<text x="{x + GAP // 2}" y="{y - 2}">{escape(arrowed)}</text>')
    size = f'width="{max(map(len, paths), default=0) * (BOX + GAP) + BOX + 2}" height="{ROW * len(paths)}"'
    return f'<svg {size} font-size="11" text-anchor="middle" fill="currentColor">{"".join(parts)}</svg>'
