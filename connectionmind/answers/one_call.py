"""A plain answer of the built-in student or policy, in one compiled call.

It calls the functions that a Walk, the ranker and the citing call one at a time, where passing their arrays through
Python takes as long as their work. A test holds the two ways to the same answers.
"""

import numpy as np

from connectionmind.answers.citing import Grounds, worded
from connectionmind.answers.clauses import clauses_of
from connectionmind.answers.discretion import shareable_paths
from connectionmind.answers.paths import Paths, strongest_paths
from connectionmind.answers.results import Recommendation
from connectionmind.exploration import Budget, Environment
from connectionmind.exploration.environment import SHORTLISTED_PLACES
from connectionmind.exploration.evidence import MESSAGE, read_lists, with_fit
from connectionmind.exploration.features import describe
from connectionmind.exploration.frontier import ACTION, FEATURE_COUNT, add_earlier_rounds
from connectionmind.exploration.profile import ItemTables, summarise
from connectionmind.exploration.rounds import go_on, next_round
from connectionmind.exploration.start import history_of, start
from connectionmind.exploration.vectors import VectorTables
from connectionmind.graphs.privacy import offered_to
from connectionmind.graphs.snapshot import Snapshot
from connectionmind.policies import AnyPolicy, Rule
from connectionmind.policies.graph.policy import GraphPolicy
from connectionmind.students.forward import (
    Networks,
    gates_of,
    head_logits,
    message_sums,
    messages_into,
    scores_of,
    support_of,
)
from connectionmind.students.guidance import NO_READING, Reading, add_promises, lifted, lifts_of
from connectionmind.students.guided import Guided
from connectionmind.students.inference import GraphRanker, GraphStudent
from connectionmind.students.shortlist import shortlist
from connectionmind.support.arrays import f32, i64, is_among, strongest_few
from connectionmind.support.compiled import Array, compiled, inner

BUILT_IN = GraphStudent, Guided, GraphPolicy
"""A subclass may answer otherwise."""


def in_one_call(
    environment: Environment, policy: AnyPolicy, user: int, k: int, route: str
) -> list[Recommendation] | None:
    """None where it takes more than this call. `policy` is the environment's student, the graph model or the rule."""
    model = environment.ranker if type(policy) is Rule else policy
    if (
        not isinstance(model, GraphStudent | Guided)
        or type(model) not in BUILT_IN
        or type(model.ranker) is not GraphRanker
    ):
        return None
    if not environment.has_built_in_features_only or k > SHORTLISTED_PLACES:
        return None
    graph = environment.graph
    node = np.int32(user)
    reading = NO_READING
    if isinstance(model, Guided):
        reading = model.reading(environment.vectors, history_of(graph.compiled, node))
    uses_head = type(policy) is not Rule and not model.reads_by_the_rule
    items, chances, hops, lengths, shares, shareable, clauses, fames = _answer(
        graph.compiled,
        environment.tables,
        environment.vectors.compiled,
        model.networks,
        *reading,
        node,
        environment.budget,
        uses_head,
        getattr(model, "needs_paths", False),
        k,
    )
    if len(items) < k:
        return None
    grounds = Grounds(items, chances, Paths(hops, lengths, shares), shareable, clauses, fames)
    return worded(graph, environment.wording, grounds, route)


@compiled
def _answer(
    graph: Snapshot,
    tables: ItemTables,
    vectors: VectorTables,
    student: Networks,
    state: Array,
    item_gate: Array,
    list_gate: Array,
    user: np.int32,
    budget: Budget,
    uses_head: bool,
    needs_paths: bool,
    k: int,
) -> tuple:
    reading = Reading(state, item_gate, list_gate)  # as a tuple it would take longer to pass
    steps, history_length, waiting, own_lists, own_venues, seen, items = start(graph, user)
    history = steps[:history_length]
    profile = summarise(graph, tables, history)

    # The lists that were read, in order.
    lists = np.empty(len(own_lists) + budget.expansions, ACTION)
    features = np.zeros((len(lists), FEATURE_COUNT), f32)
    count = len(own_lists)
    for number in range(count):
        lists[number] = own_lists[number]
    messages = np.empty(0, MESSAGE)
    items, messages = read_lists(
        graph, user, own_venues, lists[:count], i64(0), budget.width, items, messages
    )
    fitted = with_fit(lists[:count], features, messages, items, history)

    for rounds in range(budget.depth):
        spent = count - len(own_lists)
        places, actions, offered, allowed = next_round(
            graph, steps, history_length, waiting, budget, spent, rounds, uses_head
        )
        if not allowed:
            break
        if rounds:
            add_earlier_rounds(actions, offered, lists[:count], fitted, len(graph.relations_off))
        chosen = np.arange(allowed)
        if uses_head:
            logits = head_logits(student.action_encoder, student.head, actions, offered)
            add_promises(logits, graph, vectors, reading, actions)
            chosen = strongest_few(_doubles(logits), allowed)

        first_new = count
        for place in chosen:
            lists[count] = actions[place]
            for column in range(FEATURE_COUNT):
                features[count, column] = offered[place, column]
            count += 1
        items, messages = read_lists(
            graph, user, own_venues, lists[:count], first_new, budget.width, items, messages
        )
        fitted = with_fit(lists[:count], features, messages, items, history)

        if rounds + 1 < budget.depth:
            is_new = is_among(items, seen)
            for number in range(len(items)):
                is_new[number] = not is_new[number]
            gates = gates_of(student.list_encoder, student.scorer, lists[:count], fitted)
            lifts = lifts_of(graph, vectors, reading, items, messages)
            listed, _, _, scores = _shortlisted(
                graph, tables, student, history, profile, gates, messages, items, lifts, is_new
            )
            scores = lifted(scores, listed, reading, lifts)
            read = _taken(places, chosen)
            steps, waiting = go_on(
                graph, user, steps, waiting, read, budget, _taken(items, listed), _doubles(scores)
            )

    is_offered = offered_to(graph, user, items, False)
    gates = gates_of(student.list_encoder, student.scorer, lists[:count], fitted)
    lifts = lifts_of(graph, vectors, reading, items, messages)
    scored = _shortlisted(
        graph, tables, student, history, profile, gates, messages, items, lifts, is_offered
    )
    listed, sums, described, scores = scored
    logits = lifted(scores, listed, reading, lifts)
    best = strongest_few(_doubles(logits), k)
    top = _taken(listed, best)

    edges = messages_into(messages, top, len(items))
    gains = support_of(
        student.scorer, gates, _taken(messages, edges), len(items), listed, sums, described, scores
    )[0]
    hops, lengths, shares = strongest_paths(
        graph, user, steps, lists, messages, edges, _doubles(gains), items, top, needs_paths
    )
    shareable = shareable_paths(graph, user, hops, lengths)
    top_items = _taken(items, top)
    clauses, fames = clauses_of(graph, user, top_items, hops, lengths, shares, shareable)
    return top_items, _chances(logits, best), hops, lengths, shares, shareable, clauses, fames


@inner
def _shortlisted(
    graph: Snapshot,
    tables: ItemTables,
    student: Networks,
    history: Array,
    profile: tuple[Array, Array, Array],
    gates: Array,
    messages: Array,
    items: Array,
    lifts: Array,
    allowed: Array,
) -> tuple[Array, Array, Array, Array]:
    """The fields of Scored."""
    places = shortlist(
        graph,
        tables,
        student.shortlist_weights,
        gates,
        messages,
        items,
        lifts,
        allowed,
        student.shortlist_size,
    )
    features = describe(
        graph, tables, history, profile[0], profile[1], profile[2], _taken(items, places)
    )
    sums = message_sums(gates, messages, places, len(items))
    return places, sums, features, scores_of(student.scorer, sums, features)


@inner
def _chances(scores: Array, best: Array) -> Array:
    total = 0.0
    for score in scores:
        total += np.exp(np.float64(score - scores[best[0]]))
    chances = np.empty(len(best))
    for number in range(len(best)):
        chance = np.exp(np.float64(scores[best[number]] - scores[best[0]])) / total
        chances[number] = np.rint(1e6 * chance) / 1e6
    return chances


@inner
def _taken(values: Array, places: Array) -> Array:
    """values[places], which takes numba seconds to compile."""
    taken = np.empty(len(places), values.dtype)
    for number in range(len(places)):
        taken[number] = values[places[number]]
    return taken


@inner
def _doubles(values: Array) -> Array:
    doubles = np.empty(len(values))
    for number in range(len(values)):
        doubles[number] = values[number]
    return doubles
