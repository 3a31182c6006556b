"""The three-level rule filter, which cleans training data, scores output and guards serving."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from connectionmind.tasks.plans.library import Call, Calls, ToolLibrary


class Fault(NamedTuple):
    level: Literal["format", "schema", "logic"]
    cause: str


def fault_in(plan: Calls | None, library: ToolLibrary) -> Fault | None:
    """The plan's fault of the lowest level, if any. A plan of None is one that did not parse."""
    if plan is None:
        return Fault("format", "it does not parse")
    if not library.fewest_steps <= len(plan) <= library.most_steps:
        return Fault("format", f"it must have {library.fewest_steps} to {library.most_steps} steps")
    return _fault_in_calls(plan, library)


def repaired(plan: Calls | None, library: ToolLibrary, spare_calls: Sequence[Call]) -> Calls | None:
    """The plan's usable calls, topped up with spare ones that fit; or None if those are too few."""
    kept: Calls = []
    new_numbers: dict[int, int] = {}
    for number, call in enumerate(plan or [], 1):
        if len(kept) >= library.most_steps:
            break
        fitted = _fitted(_renumbered(call, new_numbers, library), kept, library)
        if fitted:
            kept.append(fitted)
            new_numbers[number] = len(kept)

    for call in spare_calls:
        if len(kept) >= library.fewest_steps:
            break
        fitted = _fitted(call, kept, library)
        if fitted and fitted not in kept:
            kept.append(fitted)
    return None if fault_in(kept, library) else kept


def _renumbered(call: Call, new_numbers: Mapping[int, int], library: ToolLibrary) -> Call:
    """The call with its references to steps updated, since dropping a call moves later ones up.

    A reference to a dropped call becomes empty, so that the call fails the schema.
    """
    reference_to = {step: value for value, step in library.references.items()}
    renumbered = dict(call)
    for key, value in call.items():
        step = library.references.get(value)
        if isinstance(step, int):
            new_step = new_numbers.get(step, 0)
            renumbered[key] = reference_to.get(new_step, "")
    return renumbered


def _fitted(call: Call, earlier: Calls, library: ToolLibrary) -> Call | None:
    """The call if it may come next, or else with the first ordered value at which it may."""
    if not _fault_in_calls([*earlier, call], library):
        return call
    tool = library.tools.get(call.get(library.tool_key, ""))
    if tool is None:
        return None
    ordered = library.in_order or ""
    for value in tool.parameters.get(ordered, []):
        moved = call | {ordered: value}
        if not _fault_in_calls([*earlier, moved], library):
            return moved
    return None


def _fault_in_calls(plan: Calls, library: ToolLibrary) -> Fault | None:
    for call in plan:
        cause = _against_schema(call, library)
        if cause:
            return Fault("schema", cause)
    cause = _against_logic(plan, library)
    return Fault("logic", cause) if cause else None


def _against_schema(call: Call, library: ToolLibrary) -> str | None:
    name = call.get(library.tool_key)
    if name not in library.tools:
        return f"the tool {name!r} is unknown"
    parameters = library.tools[name].parameters
    if call.keys() - {library.tool_key} != parameters.keys():
        return f"{name} takes {', '.join(parameters) or 'no parameters'}"
    for parameter, allowed in parameters.items():
        if call[parameter] not in allowed:
            return f"{parameter} may not be {call[parameter]!r}"
    return None


def _against_logic(plan: Calls, library: ToolLibrary) -> str | None:
    tools = [library.tools[call[library.tool_key]] for call in plan]
    if sum(tool.exclusive for tool in tools) > library.most_exclusive:
        return f"it has more than {library.most_exclusive} of the exclusive tools"

    steps_with_results: list[int] = []
    latest_place = 0
    for number, (call, tool) in enumerate(zip(plan, tools, strict=True), 1):
        for parameter in tool.parameters:
            value = call[parameter]
            step = library.references.get(value)
            if step is None:
                continue
            exists = bool(steps_with_results) if step == "previous" else step in steps_with_results
            if not exists:
                return f"{value!r} refers to no earlier result"
        if library.in_order in tool.parameters:
            place = tool.parameters[library.in_order].index(call[library.in_order])
            if place < latest_place:
                return f"its {library.in_order} goes backwards"
            latest_place = place
        if tool.yields_result:
            steps_with_results.append(number)
    return None
