"""The one compiled call gives what a walk that is taken step by step gives."""

import numpy as np
import pytest

from connectionmind import Availability, Interaction, NewItem, WithdrawItem
from connectionmind.answers.listing import recommendations
from connectionmind.answers.one_call import _answer, in_one_call
from connectionmind.answers.options import Restrictions
from connectionmind.errors import OptionError
from connectionmind.policies import Rule, play
from connectionmind.students.inference import ExpansionHead, GraphRanker, GraphStudent
from connectionmind.support.arrays import strongest_few

SHORT = {"shortlist.size": np.float32([24]), "shortlist.weights": np.float32([1, 1, 0, 0, 0])}


@pytest.mark.parametrize("which", ["own_model", "own_city_model"])
def test_both_ways_give_the_same_answers(which, request):
    model = request.getfixturevalue(which)
    first, second, third = (entry.item for entry in model.recommend("member-1", 3, "student"))
    model.post(WithdrawItem(item=first), Availability(item=second, available=False), NewItem(item="novel", title="New"))
    model.post(*(Interaction(user=f"member-{number}", item=item) for number in (2, 3) for item in (third, "novel")))
    trained = model.model.student
    head = {**trained.head.weights, "output.weight": np.random.default_rng(0).normal(size=(1, 48)).astype(np.float32)}
    whole = {name: values for name, values in trained.ranker.weights.items() if name not in SHORT}

    compared = 0
    for weights, expansions, depth in ((whole, 16, 1), (whole | SHORT, 32, 2), (whole | SHORT, 9, 3), (whole, 1, 2)):
        student = GraphStudent(GraphRanker(weights), ExpansionHead(head))
        budget = model.environment.budget._replace(expansions=expansions, depth=depth)
        environment = model.environment.having(ranker=student, budget=budget)
        for user in model.graph.nodes.known("user", model.users()[::4]):
            for route, policy in (("student", student), ("policy", Rule())):
                if at_once := in_one_call(environment, user, 7, route):
                    (walk,) = play(policy, [environment.reset(user)])
                    assert at_once == recommendations(walk, Restrictions(), 7, route)
                    compared += 1
    assert compared > 100


def test_another_type_of_number_compiles_nothing_anew(model):
    expected = [model.recommend("member-5", k, "student", budget=8) for k in (3, 20)]
    compiled = [len(function.signatures) for function in (_answer, strongest_few)]
    for k, answer in zip((3, 20), expected, strict=True):
        for budget in (8.0, np.int16(8)):
            assert model.recommend("member-5", np.int32(k), "student", budget=budget) == answer
    assert [len(function.signatures) for function in (_answer, strongest_few)] == compiled
    with pytest.raises(OptionError, match="k must be a whole number"):
        model.recommend("member-5", 2.5)
