"""Paths as HTML with an inline SVG and no script, which is all that a notebook will show."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape

from connectionmind.answers.hops import Hop

# In pixels. A row has a box for each node, and an edge between each two.
BOX_WIDTH = 150
EDGE_WIDTH = 110
COLUMN_WIDTH = BOX_WIDTH + EDGE_WIDTH
ROW_HEIGHT = 34

LONGEST_LABEL = 22
LONGEST_RELATION = 16
COLOURS = {"user": "#3f6fe0", "item": "#1a9474", "tag": "#c06a10", "category": "#9a4fc5"}
GREY = "#8793a6"


def paths_svg(
    paths: Sequence[Sequence[Hop]], titles: Mapping[str, str], is_used: bool = True
) -> str:
    """A row for each path. Unused ones are dashed."""
    parts = []
    for row, path in enumerate(paths):
        y = ROW_HEIGHT * row + ROW_HEIGHT // 2
        nodes = [path[0].source, *(hop.target for hop in path)]
        for column, name in enumerate(nodes):
            parts.append(_node_svg(name, titles.get(name), column * COLUMN_WIDTH + 1, y))
        for column, hop in enumerate(path):
            parts.append(_edge_svg(hop, is_used, column * COLUMN_WIDTH + BOX_WIDTH + 1, y))

    most_hops = max(map(len, paths), default=0)
    width = most_hops * COLUMN_WIDTH + BOX_WIDTH + 2
    height = ROW_HEIGHT * len(paths)
    style = 'font-size="11" text-anchor="middle" fill="currentColor"'
    return f'<svg width="{width}" height="{height}" {style}>{"".join(parts)}</svg>'


def _node_svg(name: str, title: str | None, x: int, y: int) -> str:
    """A box whose left side has its middle at (x, y). Hovering shows the whole label."""
    node_type, _, own_id = name.partition(":")
    label = title or (f"user {own_id}" if node_type == "user" else own_id)
    shown = label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…"
    outline = f'rx="6" fill="none" stroke="{COLOURS.get(node_type, GREY)}"'
    box = f'<rect x="{x}" y="{y - 12}" width="{BOX_WIDTH}" height="24" {outline}/>'
    text = f"<title>{escape(label)}</title>{escape(shown)}"
    return f'{box}<text x="{x + BOX_WIDTH // 2}" y="{y + 4}">{text}</text>'


def _edge_svg(hop: Hop, is_used: bool, x: int, y: int) -> str:
    """A line that starts near (x, y), with the relation above it."""
    dashes = "" if is_used else ' stroke-dasharray="4 4"'
    line = f'<path d="M{x},{y + 3} h{EDGE_WIDTH}" stroke="{GREY}"{dashes}/>'
    relation = hop.relation.replace("_", " ")[:LONGEST_RELATION]
    arrowed = f"← {relation}" if hop.reversed else f"{relation} →"
    return f'{line}<text x="{x + EDGE_WIDTH // 2}" y="{y - 2}">{escape(arrowed)}</text>'
