"""One explanation as a file that needs nothing else."""

import html
import io
import json
import re
from dataclasses import replace
from pathlib import Path

from connectionmind.answers.explanation import Explanation
from connectionmind.answers.hops import nodes_on
from connectionmind.errors import OptionError

PAGE = Path(__file__).with_name("page")
SCRIPTS = ("elements.js", "layouts.js", "drawing.js", "explained.js")
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
PAGE_TEMPLATE = """<!doctype html>
<html lang="en"><meta charset="utf-8">\
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{heading}</title><style>{style}</style>
<main class="export"><section class="card" id="evidence">\
<h1>{heading}</h1><p class="note">{asked}</p></section></main>
<script>{script}
document.getElementById("evidence").append(...explained({data}));
</script></html>
"""


def write_explanation(explanation: Explanation, path: Path) -> None:
    titles = {**explanation.titles, f"item:{explanation.item}": explanation.title or ""}
    explanation = replace(explanation, titles=titles)
    if path.suffix == ".html":
        path.write_text(_page(explanation), encoding="utf-8")
    elif path.suffix == ".graphml":
        _write_graphml(explanation, path)
    else:
        raise OptionError(f"{path}: the name must end in .html or .graphml")


def _page(explanation: Explanation) -> str:
    heading = f"{explanation.title or explanation.item}, for user {explanation.user}"
    asked = explanation.request_in_words
    return PAGE_TEMPLATE.format(
        heading=html.escape(heading),
        asked=html.escape(f"Asked of the {explanation.route}: {asked}.") if asked else "",
        style=(PAGE / "style.css").read_text(encoding="utf-8"),
        script="\n".join((PAGE / name).read_text(encoding="utf-8") for name in SCRIPTS),
        # A title must not be able to end the script with </script>.
        data=json.dumps(explanation.to_dict()).replace("<", "\\u003c"),
    )


def _write_graphml(explanation: Explanation, path: Path) -> None:
    import networkx as nx

    graph = nx.MultiDiGraph(
        reason=explanation.reason, standing=explanation.standing, asked=explanation.request_in_words
    )
    if explanation.change:
        graph.graph["change"] = explanation.change
    paths = explanation.paths or explanation.unused_paths
    names = [f"user:{explanation.user}", f"item:{explanation.item}", *sorted(nodes_on(paths))]
    for name in names:
        node_type, _, own_id = name.partition(":")
        graph.add_node(name, type=node_type, label=explanation.titles.get(name) or own_id)
    distinct_hops = dict.fromkeys(hop for hops in paths for hop in hops)
    is_used = bool(explanation.paths)
    for number, hop in enumerate(distinct_hops):
        details = {key: value for key, value in hop.to_dict().items() if key in ("weight", "time")}
        ends = (hop.target, hop.source) if hop.reversed else (hop.source, hop.target)
        graph.add_edge(*ends, f"e{number}", relation=hop.relation, is_used=is_used, **details)

    written = io.BytesIO()
    nx.write_graphml_xml(graph, written)
    # XML cannot hold these characters even as references, so they are written as Python's escapes.
    document = NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], written.getvalue().decode())
    path.write_bytes(document.encode())
