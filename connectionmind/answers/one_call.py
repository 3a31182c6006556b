"""A plain answer of the built-in student or policy, in one compiled call.

Otherwise a Walk, the ranker and `citing` call the same functions one at a time, and passing their
arrays through Python takes as long as their work. A test checks that both ways give the same
answers.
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

BUILT_IN_MODELS = GraphStudent, Guided, GraphPolicy
"""Exactly these types, since a subclass may answer otherwise."""


def in_one_call(
    environment: Environment, policy: AnyPolicy, user: int, k: int, route: str
) -> list[Recommendation] | None:
    """The user's best `k` new items, or None if they take more than this call.

    `policy` is the environment's student, the graph language model or the rule.
    """
    model = environment.ranker if type(policy) is Rule else policy
    if not isinstance(model, GraphStudent | Guided):
        return None
    if type(model) not in BUILT_IN_MODELS or type(model.ranker) is not GraphRanker:
        return None
    if not environment.has_built_in_features_only or k > SHORTLISTED_PLACES:
        return None
    graph = environment.graph
    node = np.int32(user)
    reading = NO_READING
    if isinstance(model, Guided):
        reading = model.reading(environment.vectors, history_of(graph.compiled, node))
    uses_head = type(policy) is not Rule and not model.reads_by_the_rule
    needs_paths = getattr(model, "needs_paths", False)
    items, chances, hops, lengths, shares, shareable, clauses, fames = _answer(
        graph.compiled,
        environment.tables,
        environment.vectors.compiled,
        model.networks,
        *reading,
        node,
        environment.budget,
        uses_head,
        needs_paths,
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
) -> tuple[Array, Array, Array, Array, Array, Array, Array, Array]:
    """The fields of Grounds for the best `k` items, with those of Paths in the place of `paths`."""
    # A Reading comes as three arrays, because numba takes longer to receive a tuple.
    reading = Reading(state, item_gate, list_gate)

    # 1. The start, which costs nothing of the budget.
    steps, history_length, waiting, own_lists, own_venues, seen, items = start(graph, user)
    history = steps[:history_length]
    profile = summarise(graph, tables, history)

    # The first `count` rows are the lists that were read, in order. The user's own come first.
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

    # 2. The rounds.
    for rounds_done in range(budget.depth):
        spent = count - len(own_lists)
        places, actions, offered, allowed = next_round(
            graph, steps, history_length, waiting, budget, spent, rounds_done, uses_head
        )
        if not allowed:
            break
        if rounds_done:
            add_earlier_rounds(actions, offered, lists[:count], fitted, len(graph.relations_off))

        # The rule takes the first actions, and a head those with the highest logits.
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

        # The leading new items so far add their own lists to the next round's frontier.
        if rounds_done + 1 < budget.depth:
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
            leading = _taken(items, listed)
            steps, waiting = go_on(
                graph, user, steps, waiting, read, budget, leading, _doubles(scores)
            )

    # 3. The ranking. The ranker scores a shortlist, and the language model's state lifts each item.
    is_offered = offered_to(graph, user, items, False)  # [candidates]
    gates = gates_of(student.list_encoder, student.scorer, lists[:count], fitted)
    lifts = lifts_of(graph, vectors, reading, items, messages)
    listed, sums, described, scores = _shortlisted(
        graph, tables, student, history, profile, gates, messages, items, lifts, is_offered
    )
    logits = lifted(scores, listed, reading, lifts)  # [shortlist]
    best = strongest_few(_doubles(logits), k)  # [k] places in the shortlist
    top = _taken(listed, best)  # [k] places among the candidates

    # 4. The paths. A message's gain is how far its item's score would fall without it.
    edges = messages_into(messages, top, len(items))
    into_top = _taken(messages, edges)
    gains = support_of(
        student.scorer, gates, into_top, len(items), listed, sums, described, scores
    )[0]
    hops, lengths, shares = strongest_paths(
        graph, user, steps, lists, messages, edges, _doubles(gains), items, top, needs_paths
    )

    # 5. The reasons, from the paths that the user may see.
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
    """The shortlist's places among the candidates, and its message sums, features and scores."""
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
    listed = _taken(items, places)
    features = describe(graph, tables, history, profile[0], profile[1], profile[2], listed)
    sums = message_sums(gates, messages, places, len(items))
    return places, sums, features, scores_of(student.scorer, sums, features)


@inner
def _chances(scores: Array, best: Array) -> Array:
    """softmax(scores)[best], rounded to six decimals. `best` begins with the highest."""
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
    """values[places] as a loop, because numba takes seconds to compile that expression."""
    taken = np.empty(len(places), values.dtype)
    for number in range(len(places)):
        taken[number] = values[places[number]]
    return taken


@inner
def _doubles(values: Array) -> Array:
    """values.astype(np.float64) as a loop."""
    doubles = np.empty(len(values))
    for number in range(len(values)):
        doubles[number] = values[number]
    return doubles
