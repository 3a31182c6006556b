"""One explanation as a file that needs nothing else."""

import html
import io
import json
import re
from collections.abc import Callable
from pathlib import Path

from connectionmind.answers.results import Explanation
from connectionmind.errors import OptionError

PAGE = Path(__file__).with_name("page")
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
TEMPLATE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{heading}</title><style>{style}</style>
<main class="export"><section class="card"><h1>{heading}</h1><p>{reason}.</p><p class="note">{standing}</p>
<div id="drawing"></div></section></main>
<script>{script}
const data = {data};
mountDrawing(document.getElementById("drawing"), data.items, data.titles, data.items[0].item);
</script></html>
"""


def write_explanation(explanation: Explanation, title_of: Callable[[str], str | None], path: Path) -> None:
    names = [f"user:{explanation.user}", f"item:{explanation.item}"]
    names += [hop.target for steps in explanation.paths for hop in steps]
    titles = {name: title_of(name) for name in names} | {names[1]: explanation.title}
    if path.suffix == ".html":
        path.write_text(_page(explanation, titles), encoding="utf-8")
    elif path.suffix == ".graphml":
        _write_graphml(explanation, titles, path)
    else:
        raise OptionError(f"{path}: the name must end in .html or .graphml")


def _page(explanation: Explanation, titles: dict[str, str | None]) -> str:
    return TEMPLATE.format(
        heading=html.escape(f"{explanation.title or explanation.item}, for user {explanation.user}"),
        reason=html.escape(explanation.reason),
        standing=html.escape(explanation.standing),
        style=(PAGE / "style.css").read_text(encoding="utf-8"),
        script="\n".join((PAGE / name).read_text(encoding="utf-8") for name in ("elements.js", "drawing.js")),
        data=json.dumps({"items": [explanation.to_dict()], "titles": titles}).replace("<", "\\u003c"),
    )


def _write_graphml(explanation: Explanation, titles: dict[str, str | None], path: Path) -> None:
    import networkx as nx

    graph = nx.MultiDiGraph(reason=explanation.reason, standing=explanation.standing)
    for name, title in titles.items():
        node_type, _, own_id = name.partition(":")
        graph.add_node(name, type=node_type, label=title or own_id)
    for number, hop in enumerate(dict.fromkeys(hop for steps in explanation.paths for hop in steps)):
        details = {key: value for key, value in hop.to_dict().items() if key in ("weight", "time")}
        ends = (hop.target, hop.source) if hop.reversed else (hop.source, hop.target)
        graph.add_edge(*ends, f"e{number}", relation=hop.relation, **details)
    written = io.BytesIO()
    nx.write_graphml_xml(graph, written)
    # XML cannot hold these even as references, so they are spelled as Python does, in whichever field they stand.
    document = NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], written.getvalue().decode())
    path.write_bytes(document.encode())
