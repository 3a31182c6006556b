"""How close a plan is to the known one."""

from connectionmind.support.metrics import ndcg
from connectionmind.tasks.plans.library import Call, Calls, ToolLibrary

OTHER_PARAMETERS_COST = 0.3


def plan_metrics(plan: Calls, known: Calls, library: ToolLibrary) -> dict[str, float]:
    """Acc@1, NDCG@3 and the normalised edit similarity, NES = 1 - distance / longer length."""
    tool_key = library.tool_key
    intents = [intent_of(call, library) for call in plan]
    wanted = {intent_of(call, library) for call in known}
    # A repeated intent gains once.
    hits = [
        intent in wanted and intent not in intents[:place] for place, intent in enumerate(intents)
    ]
    return {
        "acc@1": plan[0] == known[0],
        "tool acc@1": plan[0][tool_key] == known[0][tool_key],
        "ndcg@3": float(ndcg(hits, len(wanted), 3)),
        "nes": 1 - edit_distance(plan, known, tool_key) / max(len(plan), len(known)),
    }


def intent_of(call: Call, library: ToolLibrary) -> tuple[str, str | None]:
    """The call's tool and topic."""
    return call[library.tool_key], call.get(library.topic or "")


def edit_distance(plan: Calls, known: Calls, tool_key: str) -> float:
    """Levenshtein's distance, in which the same tool with other parameters costs less than 1."""
    # row[n] is the distance between the plan's calls so far and the first n known calls.
    previous_row = [float(length) for length in range(len(known) + 1)]
    for call in plan:
        row = [previous_row[0] + 1]
        for place, other in enumerate(known):
            if call == other:
                cost = 0.0
            elif call[tool_key] == other[tool_key]:
                cost = OTHER_PARAMETERS_COST
            else:
                cost = 1.0
            substitution = previous_row[place] + cost
            deletion = previous_row[place + 1] + 1
            insertion = row[place] + 1
            row.append(min(substitution, deletion, insertion))
        previous_row = row
    return previous_row[-1]
