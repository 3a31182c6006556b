"""Answers as text for a terminal."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from connectionmind.answers.explanation import UNUSED, Explanation
from connectionmind.answers.results import Answer, Hop, Itinerary
from connectionmind.evaluation import training_summary
from connectionmind.support.plurals import counted

Titles = Callable[[str], str | None]
"""A node's title, by its name."""
SOURCES = {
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
    route = f"{answer.route}, because {answer.fallback}" if answer.fallback else answer.route
    route += (
        f"; {answer.bad_actions} of its {answer.actions} actions fell to the student"
        if answer.bad_actions
        else ""
    )
    route += " ranker" if route in ("viewing", "query") else ""
    source = SOURCES.get(route, f"answered by the {route}")
    lines = [
        f"For user {answer.user} ({source}):"
        if answer.user is not None
        else f"{source.capitalize()}:"
    ]
    lines += [f"Not known: {', '.join(answer.unknown)}"] if answer.unknown else []
    lines += [answer.note] if answer.note else []
    for rank, entry in enumerate(answer.items, first_rank):
        if entry.matches is False and rank > first_rank and answer[rank - first_rank - 1].matches:
            lines.append("Nothing else matches. Suggestions:")
        details = "".join(
            f", {each}"
            for each in (entry.category, entry.km is not None and f"{entry.km:g} km")
            if each
        )
        lines += [f"{rank:3}. {_named(entry.item, entry.title)}{details}", f"     {entry.reason}."]
        lines += [f"     {line}" for line in path_tree(entry.paths, titles)] if titles else []
    return _joined(lines if answer.items else [*lines, "  Nothing is left to recommend."])


def audience_text(answers: Sequence[Answer]) -> str:
    lines = [
        f"{rank:3}. user {each.user}, {each[0].score:.2%}, would be told: {each[0].reason}."
        for rank, each in enumerate(answers, 1)
    ]
    return (
        _joined(lines)
        or "Nobody would be offered it: it is switched off, or nothing links it to anybody who lacks it."
    )


def matches_text(found: Any, titles: Titles, offset: int = 0) -> str:
    at_least = "" if found.is_complete else "at least "
    lines = [
        f"Found {at_least}{found.nodes:,} nodes on {at_least}{found.paths:,} paths; {len(found.matches)} are shown."
    ]
    lines += [found.note] if found.note else []
    for rank, match in enumerate(found.matches, offset + 1):
        weight = (
            f", with a weight of {match.weight:,.10g}"
            if match.weight not in (None, match.count)
            else ""
        )
        lines.append(
            f"{rank:3}. {_named(match.node.name, match.node.title)}, on {counted(match.count, 'path')}{weight}"
        )
        lines += [f"     {line}" for line in path_tree(match.paths, titles)]
    return _joined(lines)


def explanation_text(explanation: Explanation, titles: Titles) -> str:
    asked = f"({explanation.route}; {explanation.request_in_words})"
    lines = [
        f"{_named(explanation.item, explanation.title)}, for user {explanation.user} {asked}:",
        explanation.verdict,
    ]
    lines += filter(
        None, [explanation.standing.removeprefix(explanation.verdict).strip(), explanation.change]
    )
    if explanation.fallback:
        lines.append(f"The student answered, because {explanation.fallback}.")
    if explanation.is_listed or explanation.paths:
        lines += [f"{explanation.reason}.", *path_tree(explanation.paths, titles)]
    if (
        explanation.earlier
        and explanation.earlier.paths
        and explanation.earlier.rank != explanation.rank
    ):
        lines += ["Its paths then:", *path_tree(explanation.earlier.paths, titles)]
    if explanation.unused_paths:
        lines += [UNUSED, *path_tree(explanation.unused_paths, titles)]
    return _joined(lines)


def itinerary_text(itinerary: Itinerary, titles: Titles) -> str:
    lines = [
        f"For user {itinerary.user} at {itinerary.at}, from {_named(itinerary.here, titles(f'item:{itinerary.here}'))}:"
    ]
    for number, step in enumerate(itinerary.steps, 1):
        venue = _named(step.venue.item, step.venue.title)
        origin = "the start" if step.origin == "here" else "the last stop"
        lines += [
            f"{number:3}. {step.time.capitalize()}, {step.category}: {venue}, {step.km:g} km from {origin}"
        ]
        lines += [f"     {step.venue.reason}."]
    if not itinerary.steps:
        lines += ["No venue suits this hour."]
    return _joined(
        lines
        + ([f"The model's own plan was mended ({itinerary.repair})."] if itinerary.repair else [])
    )


def calls_text(calls: Sequence[dict[str, str]]) -> str:
    return _joined(
        [
            f"{number:3}. {', '.join(f'{k}: {v}' for k, v in call.items())}"
            for number, call in enumerate(calls, 1)
        ]
    )


def paths_text(paths: Sequence[Sequence[Hop]], titles: Titles) -> str:
    return _joined(path_tree(paths, titles)) or "No path of up to 3 hops was found between them."


def path_tree(paths: Sequence[Sequence[Hop]], titles: Titles) -> list[str]:
    """What paths from one node share is drawn once."""
    trees: dict[str, dict[Hop, Any]] = {}
    for path in paths:
        branch = trees.setdefault(path[0].source, {})
        for hop in path:
            branch = branch.setdefault(hop, {})

    def draw(branch: dict[Hop, Any], indent: str) -> list[str]:
        lines = []
        for number, (hop, onward) in enumerate(branch.items(), 1):
            corner, rail = ("└─", "   ") if number == len(branch) else ("├─", "│  ")
            relation = hop.relation + ", reversed" * hop.reversed
            day = f" ({hop.time[:10]})" if hop.time else ""
            lines.append(
                f"{indent}{corner} {relation}{day} → {_named(hop.target, titles(hop.target))}"
            )
            lines += draw(onward, indent + rail)
        return lines

    return [
        line
        for root, tree in trees.items()
        for line in (_named(root, titles(root)), *draw(tree, ""))
    ]


def clicks_text(found: Any) -> str:
    if not found.rates:
        return "No impression has been posted. Post them with their answers' ids to /api/feedback."
    lines = [
        f"{'Trained':22}{'Version':20}{'Route':10}{'Arm':9}{'People':>8}{'Shown':>10}{'Clicks':>9}  Click-through (95%)"
    ]
    for (trained, version, route, arm), rate in found.rates.items():
        counts = f"{rate.people:8,}{rate.impressions:10,}{rate.clicks:9,}"
        lines.append(
            f"{trained:22}{version:20}{route:10}{arm:9}{counts}  {rate.rate:.2%} ({rate.low:.2%} to {rate.high:.2%})"
        )
    for gain in found.gains:
        verdict = (
            "The policy is better"
            if gain.low > 0
            else "The student is better"
            if gain.high < 0
            else "No clear difference"
        )
        points = "{:+.2f} points ({:+.2f} to {:+.2f})".format(
            *(100 * each for each in (gain.difference, gain.low, gain.high))
        )
        lines.append(
            f"{verdict} for heavy users under the model of {gain.model_trained}: "
            f"{gain.heavy.rate:.2%} against the control's {gain.control.rate:.2%}, {points}."
        )
    return "\n".join(lines)


def receipt_text(receipt: Any) -> str:
    lines = [f"User {receipt.user} is erased from {receipt.folder}. Checked at {receipt.time}:"]
    lines += [f"  {file}: {finding}" for file, finding in receipt.checked.items()]
    if receipt.not_checked:
        lines.append(
            f"Not checked, since they are no part of the model: {', '.join(receipt.not_checked)}"
        )
    return _joined([*lines, "Backups, exports and batch files elsewhere are not touched."])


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
        gain = (
            ""
            if row["standard_error"] is None
            else f"{row['their_gain']:+.4f} ± {row['standard_error']:.4f}"
        )
        chosen = "   chosen" if row["share"] == report["policy_share"] else ""
        lines.append(
            f"  {row['share']:4.0%}{'':25}{row['ndcg@10']:<10.4f}{gain:35}{row['time']:.2f} times{chosen}"
        )
    if not report["policy_share"]:
        lines.append(
            "The policy is not clearly better for the heaviest tenth, so it gets no users unless it is asked for."
        )
    return lines


def _named(name: str, title: str | None) -> str:
    return f"{title} [{name}]" if title else name


def _joined(lines: Sequence[str]) -> str:
    return "\n".join(map(printable, lines))
