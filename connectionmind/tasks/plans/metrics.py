"""How close a plan is to the known one."""

from connectionmind.support.metrics import ndcg
from connectionmind.tasks.plans.library import Call, Calls, ToolLibrary

OTHER_PARAMETERS_COST = 0.3


def plan_metrics(plan: Calls, known: Calls, library: ToolLibrary) -> dict[str, float]:
    def topic(call: Call) -> tuple[str, str | None]:
        return call[library.tool_key], call.get(library.topic or "")

    topics, wanted = [topic(call) for call in plan], {topic(call) for call in known}
    # A repeated intent gains once.
    hits = [each in wanted and each not in topics[:place] for place, each in enumerate(topics)]
    return {
        "acc@1": plan[0] == known[0],
        "tool acc@1": topics[0][0] == known[0][library.tool_key],
        "ndcg@3": float(ndcg(hits, len(wanted), 3)),
        "nes": 1 - edit_distance(plan, known, library.tool_key) / max(len(plan), len(known)),
    }


def edit_distance(plan: Calls, known: Calls, tool_key: str) -> float:
    """An insertion, a deletion or another tool costs 1; the same tool with other parameters less."""
    above = [float(length) for length in range(len(known) + 1)]
    for call in plan:
        row = [above[0] + 1]
        for place, other in enumerate(known):
            exchange = (
                0
                if call == other
                else OTHER_PARAMETERS_COST
                if call[tool_key] == other[tool_key]
                else 1
            )
            row.append(min(above[place] + exchange, above[place + 1] + 1, row[place] + 1))
        above = row
    return above[-1]
