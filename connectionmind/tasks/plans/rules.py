"""The three-level rule filter, which cleans training data, scores output and guards serving."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from connectionmind.tasks.plans.library import Call, Calls, ToolLibrary


class Fault(NamedTuple):
    level: Literal["format", "schema", "logic"]
    cause: str


def fault_in(plan: Calls | None, library: ToolLibrary) -> Fault | None:
    """The fault of the lowest level. None stands for a plan that did not parse."""
    if plan is None:
        return Fault("format", "it does not parse")
    if not library.fewest_steps <= len(plan) <= library.most_steps:
        return Fault("format", f"it must have {library.fewest_steps} to {library.most_steps} steps")
    return _fault_in_calls(plan, library)


def repaired(
    plan: Calls | None, library: ToolLibrary, common_calls: Sequence[Call]
) -> Calls | None:
    """The plan's usable calls, topped up with the commonest that fit; None if the library allows no plan."""
    kept: Calls = []
    places: dict[int, int] = {}
    names = {step: value for value, step in library.references.items()}
    for number, call in enumerate(plan or [], 1):
        # Dropping a call moves the later ones up. A reference to a dropped call becomes empty, which no schema allows.
        steps = {
            key: step
            for key, value in call.items()
            if isinstance(step := library.references.get(value), int)
        }
        moved = call | {key: names.get(places.get(step, 0), "") for key, step in steps.items()}
        if len(kept) < library.most_steps and (fitted := _fitted(moved, kept, library)):
            kept.append(fitted)
            places[number] = len(kept)
    for call in common_calls:
        if (
            len(kept) < library.fewest_steps
            and (fitted := _fitted(call, kept, library))
            and fitted not in kept
        ):
            kept.append(fitted)
    return None if fault_in(kept, library) else kept


def _fitted(call: Call, earlier: Calls, library: ToolLibrary) -> Call | None:
    """The call, if it may come next; or else moved to the first value of the ordered parameter at which it may."""
    tool, ordered = library.tools.get(call.get(library.tool_key, "")), library.in_order or ""
    moved = (
        call | {ordered: value} for value in (tool.parameters.get(ordered, []) if tool else [])
    )
    return next(
        (each for each in (call, *moved) if not _fault_in_calls([*earlier, each], library)), None
    )


def _fault_in_calls(plan: Calls, library: ToolLibrary) -> Fault | None:
    for call in plan:
        if cause := _against_schema(call, library):
            return Fault("schema", cause)
    return Fault("logic", cause) if (cause := _against_logic(plan, library)) else None


def _against_schema(call: Call, library: ToolLibrary) -> str | None:
    name = call.get(library.tool_key)
    if name not in library.tools:
        return f"the tool {name!r} is unknown"
    parameters = library.tools[name].parameters
    if call.keys() - {library.tool_key} != parameters.keys():
        return f"{name} takes {', '.join(parameters) or 'no parameters'}"
    wrong = (
        f"{key} may not be {call[key]!r}"
        for key, allowed in parameters.items()
        if call[key] not in allowed
    )
    return next(wrong, None)


def _against_logic(plan: Calls, library: ToolLibrary) -> str | None:
    tools = [library.tools[call[library.tool_key]] for call in plan]
    if sum(tool.exclusive for tool in tools) > library.most_exclusive:
        return f"it has more than {library.most_exclusive} of the exclusive tools"
    results: list[int] = []
    latest = 0
    for number, (call, tool) in enumerate(zip(plan, tools, strict=True), 1):
        for value in (call[key] for key in tool.parameters):
            step = library.references.get(value)
            if step and not (results if step == "previous" else step in results):
                return f"{value!r} refers to no earlier result"
        if library.in_order in tool.parameters:
            place = tool.parameters[library.in_order].index(call[library.in_order])
            if place < latest:
                return f"its {library.in_order} goes backwards"
            latest = place
        results += [number] * tool.yields_result
    return None
