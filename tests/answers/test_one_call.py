"""The one compiled call gives what a walk that is taken step by step gives."""

from dataclasses import replace

import numpy as np
import pytest

from connectionmind import Availability, Interaction, NewItem, WithdrawItem
from connectionmind.answers.listing import recommendations
from connectionmind.answers.one_call import _answer, in_one_call
from connectionmind.answers.options import Restrictions
from connectionmind.errors import OptionError
from connectionmind.policies import Rule, play
from connectionmind.students.fading import FadingReader
from connectionmind.students.guided import Guided
from connectionmind.students.inference import ExpansionHead, GraphRanker, GraphStudent
from connectionmind.students.network import FadingMeans, weights_of
from connectionmind.support.arrays import strongest_few

SHORT = {"shortlist.size": np.float32([24]), "shortlist.weights": np.float32([1, 1, 0, 0, 0])}
SHORT_WITH_LIFTS = SHORT | {"shortlist.weights": np.float32([1, 1, 0, 0, 0, 1])}
GATES = "item_gate", "list_gate"


@pytest.mark.parametrize(
    "which", ["own_model", pytest.param("own_city_model", marks=pytest.mark.slow)]
)
def test_both_ways_give_the_same_answers(which, request):
    model = request.getfixturevalue(which)
    first, second, third = (entry.item for entry in model.recommend("member-1", 3, "student"))
    model.post(
        WithdrawItem(item=first),
        Availability(item=second, available=False),
        NewItem(item="novel", title="New"),
    )
    model.post(
        *(
            Interaction(user=f"member-{number}", item=item)
            for number in (2, 3)
            for item in (third, "novel")
        )
    )
    random = np.random.default_rng(0)
    trained = model.model.graph_policy
    head = ExpansionHead(
        {**trained.head.weights, "output.weight": random.normal(size=(1, 48)).astype(np.float32)}
    )
    whole = {name: values for name, values in trained.ranker.weights.items() if name not in SHORT}
    gates = {
        name: random.normal(0, 0.3, trained.gates[name].shape).astype(np.float32) for name in GATES
    }
    reader = FadingReader(weights_of(FadingMeans(model.environment.vectors.stored.shape[1], 16)))

    compared = 0
    for is_short, expansions, depth in ((False, 16, 1), (True, 32, 2), (True, 9, 3), (False, 1, 2)):
        ranker = GraphRanker(whole | SHORT if is_short else whole)
        own_gates = gates | SHORT_WITH_LIFTS if is_short else gates
        plain = GraphStudent(ranker, head)
        guided = Guided(ranker, head, reader, own_gates | {"list_gate": 0 * gates["list_gate"]})
        graph_policy = replace(trained, ranker=ranker, head=head, gates=own_gates)
        budget = model.environment.budget._replace(expansions=expansions, depth=depth)
        for student, policy in (
            (plain, plain),
            (plain, Rule()),
            (guided, guided),
            (guided, graph_policy),
        ):
            environment = model.environment.having(ranker=student, budget=budget)
            for user in model.graph.nodes.known("user", model.users()[::4]):
                if at_once := in_one_call(environment, policy, user, 7, "policy"):
                    (walk,) = play(policy, [environment.reset(user)])
                    assert at_once == recommendations(walk, Restrictions(), 7, "policy")
                    compared += 1
    assert compared > 200


def test_another_type_of_number_compiles_nothing_anew(model):
    expected = [model.recommend("member-5", k, "student", budget=8) for k in (3, 20)]
    compiled = [len(function.signatures) for function in (_answer, strongest_few)]
    for k, answer in zip((3, 20), expected, strict=True):
        for budget in (8.0, np.int16(8)):
            assert model.recommend("member-5", np.int32(k), "student", budget=budget) == answer
    assert [len(function.signatures) for function in (_answer, strongest_few)] == compiled
    with pytest.raises(OptionError, match="k must be a whole number"):
        model.recommend("member-5", 2.5)
