"""Answers as text for a terminal."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from connectionmind.answers.explanation import UNUSED, Explanation
from connectionmind.answers.hops import Hop
from connectionmind.answers.results import Answer, Itinerary, Recommendation
from connectionmind.evaluation import training_summary
from connectionmind.support.plurals import counted

if TYPE_CHECKING:
    from connectionmind.answers.clicks import ClickThrough, Gain
    from connectionmind.answers.matches import Matches
    from connectionmind.storage.erasure import Receipt

Titles = Callable[[str], str | None]
"""A node's title, by its name."""
HopTree = dict[Hop, "HopTree"]
"""The hops from one node, each with the hops that follow it."""
ROUTES_IN_WORDS = {
    "trending": "trending items",
    "similar": "similar items",
    "related": "items like the viewed one",
}


def printable(text: str) -> str:
    """Users' text cannot move the cursor, recolour the terminal or start a line."""
    return "".join(
        " " if unicodedata.category(character) in ("Cc", "Zl", "Zp") else character
        for character in text
    )


def answer_text(answer: Answer, titles: Titles | None = None, first_rank: int = 1) -> str:
    """With `titles`, each item's paths are drawn too."""
    lines = [_answer_heading(answer)]
    if answer.unknown:
        lines.append(f"Not known: {', '.join(answer.unknown)}")
    if answer.note:
        lines.append(answer.note)
    follows_a_match = False
    for rank, entry in enumerate(answer.items, first_rank):
        if follows_a_match and entry.matches is False:
            lines.append("Nothing else matches. Suggestions:")
        follows_a_match = bool(entry.matches)
        lines.append(f"{rank:3}. {_item_line(entry)}")
        lines.append(f"     {entry.reason}.")
        if titles:
            lines += _indented(path_tree(entry.paths, titles))
    if not answer.items:
        lines.append("  Nothing is left to recommend.")
    return _joined(lines)


def _answer_heading(answer: Answer) -> str:
    route = answer.route
    if answer.fallback:
        route += f", because {answer.fallback}"
    if answer.bad_actions:
        route += f"; {answer.bad_actions} of its {answer.actions} actions fell to the student"
    if route in ("viewing", "query"):
        route += " ranker"
    source = ROUTES_IN_WORDS.get(route, f"answered by the {route}")
    if answer.user is None:
        return f"{source.capitalize()}:"
    return f"For user {answer.user} ({source}):"


def _item_line(entry: Recommendation) -> str:
    parts = [_named(entry.item, entry.title)]
    if entry.category:
        parts.append(entry.category)
    if entry.km is not None:
        parts.append(f"{entry.km:g} km")
    return ", ".join(parts)


def audience_text(answers: Sequence[Answer]) -> str:
    if not answers:
        return (
            "Nobody would be offered it: it is switched off, "
            "or nothing links it to anybody who lacks it."
        )
    lines = []
    for rank, answer in enumerate(answers, 1):
        entry = answer[0]
        lines.append(
            f"{rank:3}. user {answer.user}, {entry.score:.2%}, would be told: {entry.reason}."
        )
    return _joined(lines)


def matches_text(found: Matches, titles: Titles, offset: int = 0) -> str:
    at_least = "" if found.is_complete else "at least "
    counts = f"{at_least}{found.nodes:,} nodes on {at_least}{found.paths:,} paths"
    lines = [f"Found {counts}; {len(found.matches)} are shown."]
    if found.note:
        lines.append(found.note)
    for rank, match in enumerate(found.matches, offset + 1):
        node = _named(match.node.name, match.node.title)
        line = f"{rank:3}. {node}, on {counted(match.count, 'path')}"
        if match.weight not in (None, match.count):
            line += f", with a weight of {match.weight:,.10g}"
        lines.append(line)
        lines += _indented(path_tree(match.paths, titles))
    return _joined(lines)


def explanation_text(explanation: Explanation, titles: Titles) -> str:
    item = _named(explanation.item, explanation.title)
    asked = f"{explanation.route}; {explanation.request_in_words}"
    lines = [f"{item}, for user {explanation.user} ({asked}):", explanation.verdict]
    after_verdict = explanation.standing.removeprefix(explanation.verdict).strip()
    if after_verdict:
        lines.append(after_verdict)
    if explanation.change:
        lines.append(explanation.change)
    if explanation.fallback:
        lines.append(f"The student answered, because {explanation.fallback}.")
    if explanation.is_listed or explanation.paths:
        lines += [f"{explanation.reason}.", *path_tree(explanation.paths, titles)]
    earlier = explanation.earlier
    if earlier and earlier.paths and earlier.rank != explanation.rank:
        lines += ["Its paths then:", *path_tree(earlier.paths, titles)]
    if explanation.unused_paths:
        lines += [UNUSED, *path_tree(explanation.unused_paths, titles)]
    return _joined(lines)


def itinerary_text(itinerary: Itinerary, titles: Titles) -> str:
    here = _named(itinerary.here, titles(f"item:{itinerary.here}"))
    lines = [f"For user {itinerary.user} at {itinerary.at}, from {here}:"]
    for number, step in enumerate(itinerary.steps, 1):
        venue = _named(step.venue.item, step.venue.title)
        origin = "the start" if step.origin == "here" else "the last stop"
        distance = f"{step.km:g} km from {origin}"
        lines.append(f"{number:3}. {step.time.capitalize()}, {step.category}: {venue}, {distance}")
        lines.append(f"     {step.venue.reason}.")
    if not itinerary.steps:
        lines.append("No venue suits this hour.")
    if itinerary.repair:
        lines.append(f"The model's own plan was mended ({itinerary.repair}).")
    return _joined(lines)


def calls_text(calls: Sequence[dict[str, str]]) -> str:
    lines = []
    for number, call in enumerate(calls, 1):
        arguments = ", ".join(f"{name}: {value}" for name, value in call.items())
        lines.append(f"{number:3}. {arguments}")
    return _joined(lines)


def paths_text(paths: Sequence[Sequence[Hop]], titles: Titles) -> str:
    return _joined(path_tree(paths, titles)) or "No path of up to 3 hops was found between them."


def path_tree(paths: Sequence[Sequence[Hop]], titles: Titles) -> list[str]:
    """What paths from one node share is drawn once."""
    trees: dict[str, HopTree] = {}
    for path in paths:
        branch = trees.setdefault(path[0].source, {})
        for hop in path:
            branch = branch.setdefault(hop, {})

    lines = []
    for root, tree in trees.items():
        lines.append(_named(root, titles(root)))
        lines += _branches(tree, titles, indent="")
    return lines


def _branches(tree: HopTree, titles: Titles, indent: str) -> list[str]:
    lines = []
    for number, (hop, onward) in enumerate(tree.items(), 1):
        is_last = number == len(tree)
        corner = "└─" if is_last else "├─"
        rail = "   " if is_last else "│  "
        relation = f"{hop.relation}, reversed" if hop.reversed else hop.relation
        day = f" ({hop.time[:10]})" if hop.time else ""
        target = _named(hop.target, titles(hop.target))
        lines.append(f"{indent}{corner} {relation}{day} → {target}")
        lines += _branches(onward, titles, indent + rail)
    return lines


def clicks_text(clicks: ClickThrough) -> str:
    if not clicks.rates:
        return "No impression has been posted. Post them with their answers' ids to /api/feedback."
    lines = [
        f"{'Trained':22}{'Version':20}{'Route':10}{'Arm':9}"
        f"{'People':>8}{'Shown':>10}{'Clicks':>9}  Click-through (95%)"
    ]
    for (trained, version, route, arm), rate in clicks.rates.items():
        group = f"{trained:22}{version:20}{route:10}{arm:9}"
        counts = f"{rate.people:8,}{rate.impressions:10,}{rate.clicks:9,}"
        lines.append(f"{group}{counts}  {rate.rate:.2%} ({rate.low:.2%} to {rate.high:.2%})")
    lines += [_gain_line(gain) for gain in clicks.gains]
    return "\n".join(lines)


def _gain_line(gain: Gain) -> str:
    if gain.low > 0:
        verdict = "The policy is better"
    elif gain.high < 0:
        verdict = "The student is better"
    else:
        verdict = "No clear difference"
    interval = f"{100 * gain.low:+.2f} to {100 * gain.high:+.2f}"
    return (
        f"{verdict} for heavy users under the model of {gain.model_trained}: "
        f"{gain.heavy.rate:.2%} against the control's {gain.control.rate:.2%}, "
        f"{100 * gain.difference:+.2f} points ({interval})."
    )


def receipt_text(receipt: Receipt) -> str:
    lines = [f"User {receipt.user} is erased from {receipt.folder}. Checked at {receipt.time}:"]
    lines += [f"  {file}: {finding}" for file, finding in receipt.checked.items()]
    if receipt.not_checked:
        others = ", ".join(receipt.not_checked)
        lines.append(f"Not checked, since they are no part of the model: {others}")
    lines.append("Backups, exports and batch files elsewhere are not touched.")
    return _joined(lines)


def report_text(report: dict[str, Any]) -> str:
    lines = [*training_summary.protocol(report), "", f"{'':38}NDCG@10   95% interval"]
    for name, (mean, low, high) in training_summary.intervals(report).items():
        lines.append(f"  {name:36}{mean:<10.4f}{low:.4f} to {high:.4f}")
    lines += ["", "Checkpoints"]
    for name, (score, role) in training_summary.checkpoints(report).items():
        lines.append(f"  {name:36}{score:<10.4f}{role}".rstrip())
    return "\n".join([*lines, "", *routing_text(report), *training_summary.limits(report)])


def routing_text(report: dict[str, Any]) -> list[str]:
    """What sending each share of the users to the policy would gain and cost."""
    lines = [
        "Heaviest users to the policy   NDCG@10   Their gain, ± its standard error   Time of a walk"
    ]
    for row in report["routing"]:
        gain = ""
        if row["standard_error"] is not None:
            gain = f"{row['their_gain']:+.4f} ± {row['standard_error']:.4f}"
        share = f"  {row['share']:4.0%}{'':25}"
        chosen = "   chosen" if row["share"] == report["policy_share"] else ""
        lines.append(f"{share}{row['ndcg@10']:<10.4f}{gain:35}{row['time']:.2f} times{chosen}")
    if not report["policy_share"]:
        lines.append(
            "The policy is not clearly better for the heaviest tenth, "
            "so it gets no users unless it is asked for."
        )
    return lines


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"     {line}" for line in lines]


def _named(name: str, title: str | None) -> str:
    return f"{title} [{name}]" if title else name


def _joined(lines: Sequence[str]) -> str:
    return "\n".join(map(printable, lines))
