import numpy as np
import pytest
import torch

from connectionmind.explanations.citing import supports_of
from connectionmind.policies import Rule, play
from connectionmind.students.inference import ExpansionHead, GraphRanker
from connectionmind.students.network import ExpansionNetwork, RankerNetwork, weights_of

USERS = ("member-1", "newcomer", "member-5")


@pytest.fixture(scope="module")
def walks(model):
    return play(Rule(), [model.environment.reset(user) for user in USERS])


@pytest.fixture(scope="module")
def network(model, walks):
    trained = RankerNetwork(model.graph, walks[0].evidence.features)
    trained.load_state_dict({name: torch.tensor(values) for name, values in model.model.student.ranker.weights.items()})
    return trained


def test_scores_come_from_the_same_function_as_the_pyg_network(walks, network):
    expected = network([walk.evidence for walk in walks]).detach().numpy()
    assert np.ptp(expected) > 1
    assert np.concatenate([GraphRanker(weights_of(network)).scores(walk) for walk in walks]) == pytest.approx(
        expected, abs=1e-3
    )


def test_logits_come_from_the_same_function_as_the_trained_head(model):
    torch.manual_seed(0)
    head, walks = ExpansionNetwork(model.graph), [model.environment.reset(user) for user in USERS]
    torch.nn.init.normal_(head.output.weight)
    expected = head([walk.frontier for walk in walks]).detach().numpy()
    assert np.ptp(expected - np.concatenate(Rule().logits(walks))) > 0.3
    assert np.concatenate(ExpansionHead(weights_of(head)).logits(walks)) == pytest.approx(expected, abs=1e-4)


def test_the_first_cited_path_is_the_edge_whose_loss_costs_the_item_most(walks, network):
    walk = walks[0]
    evidence, places = walk.evidence, walk.top(5)

    def score_without(edge):
        kept = np.arange(len(evidence.source)) != edge
        cut = evidence._replace(
            source=evidence.source[kept], target=evidence.target[kept], strength=evidence.strength[kept]
        )
        return network([cut])[evidence.target[edge]].item()

    for place, (paths, shares) in zip(places, supports_of(walk, places), strict=True):
        dearest = walk.into_items[min(np.flatnonzero(evidence.target == place), key=score_without)]
        assert paths[0][-1][:2] == (walk.edges.source[dearest], walk.edges.relation[dearest])
        assert shares == sorted(shares, reverse=True) and 0 < sum(shares) <= 1.001
