import numpy as np
import pytest
import torch

from connectionmind.answers.paths import supports_of
from connectionmind.policies import Rule, play
from connectionmind.students.inference import ExpansionHead, GraphRanker
from connectionmind.students.network import ExpansionNetwork, RankerNetwork, weights_of
from connectionmind.students.shortlisting import with_shortlist

USERS = ("member-1", "newcomer", "member-5")


@pytest.fixture(scope="module")
def walks(model):
    return play(Rule(), [model.environment.reset(user) for user in USERS])


@pytest.fixture(scope="module")
def network(model, walks):
    trained = RankerNetwork(model.graph, walks[0].evidence.features)
    trained.load_state_dict(
        {
            name: torch.tensor(model.model.student.ranker.weights[name])
            for name in trained.state_dict()
        }
    )
    return trained


def test_scores_come_from_the_same_function_as_the_pyg_network(walks, network):
    expected = network([walk.evidence for walk in walks]).detach().numpy()
    assert np.ptp(expected) > 1
    assert np.concatenate(
        [GraphRanker(weights_of(network)).scores(walk) for walk in walks]
    ) == pytest.approx(expected, abs=1e-3)


def test_logits_come_from_the_same_function_as_the_trained_head(model):
    torch.manual_seed(0)
    head, walks = ExpansionNetwork(model.graph), [model.environment.reset(user) for user in USERS]
    torch.nn.init.normal_(head.output.weight)
    expected = head([walk.frontier for walk in walks]).detach().numpy()
    assert np.ptp(expected - np.concatenate(Rule().logits(walks))) > 0.3
    assert np.concatenate(ExpansionHead(weights_of(head)).logits(walks)) == pytest.approx(
        expected, abs=1e-4
    )


def test_the_first_cited_path_is_the_edge_whose_loss_costs_the_item_most(walks, network):
    walk = walks[0]
    evidence, places = walk.evidence, walk.top(5)

    def score_without(edge):
        kept = np.arange(len(evidence.source)) != edge
        cut = evidence._replace(
            source=evidence.source[kept],
            target=evidence.target[kept],
            strength=evidence.strength[kept],
        )
        return network([cut])[evidence.target[edge]].item()

    for place, (paths, shares) in zip(places, supports_of(walk, places), strict=True):
        dearest = min(np.flatnonzero(evidence.target == place), key=score_without)
        assert paths[0][-1][:2] == (
            walk.edges_into_items.source[dearest],
            walk.edges_into_items.relation[dearest],
        )
        assert shares == sorted(shares, reverse=True) and 0 < sum(shares) <= 1.001


def test_the_shortlist_loses_next_to_nothing_and_changes_no_score(model):
    weights = {
        name: values
        for name, values in model.model.student.ranker.weights.items()
        if "shortlist" not in name
    }
    whole = GraphRanker(weights)
    environment = model.environment.having(ranker=whole)
    walks = play(Rule(), [environment.reset(user) for user in model.users()[:120]])
    short = with_shortlist(whole, walks[:60])
    size = short.weights["shortlist.size"][0]

    kept = []
    for walk in (walk for walk in walks[60:] if walk.is_new.sum() > size):
        places, scores = short.shortlisted(walk, walk.is_new)
        assert len(places) == size and walk.is_new[places].all()
        assert scores == pytest.approx(whole.scores(walk)[places], abs=1e-4)
        kept += np.isin(walk.top(10), places).tolist()
    assert len(kept) >= 100 and np.mean(kept) > 0.95


def test_a_longer_list_begins_with_the_shorter_one_even_if_the_shortlist_is_poor(model):
    poor = {"shortlist.size": np.float32([12]), "shortlist.weights": np.float32([0, 0, -1, 0, 0])}
    environment = model.environment.having(
        ranker=GraphRanker({**model.model.student.ranker.weights, **poor})
    )
    (walk,) = play(Rule(), [environment.reset("member-5")])
    short, long = (walk.ranking(walk.is_new, k) for k in (5, 40))
    assert (
        long.places[:5].tolist() == short.places.tolist() and len(set(long.places.tolist())) == 40
    )
    assert long.chances[:5] == pytest.approx(short.chances) and (np.diff(long.chances) <= 0).all()
