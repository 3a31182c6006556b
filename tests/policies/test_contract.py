"""What every policy and every student that ships must do."""

from dataclasses import replace

import numpy as np
import pytest

from connectionmind.answers.listing import recommendations
from connectionmind.answers.options import Restrictions
from connectionmind.evaluation.audit import Audit
from connectionmind.policies import Rule, play
from connectionmind.policies.baselines import BASELINES
from connectionmind.policies.protocol import choose
from tests.support import check_paths

USERS = ["member-1", "newcomer", "member-5", "member-1"]
STUDENTS = ["student", *BASELINES]


@pytest.fixture(scope="module")
def shipped(model):
    return BASELINES | {"rule": Rule(), "graph": model.model.policy, "student": model.model.student}


@pytest.mark.parametrize("name", ["rule", "graph", *STUDENTS])
def test_a_policy_gives_each_line_a_logit_whatever_else_is_in_the_batch(shipped, model, name):
    walks = [model.environment.with_budget(8).reset(user) for user in USERS]
    for _ in range(2):
        together = shipped[name].logits(walks)
        for walk, logits in zip(walks, together, strict=True):
            assert logits.shape == (walk.frontier.size,) and not np.isnan(logits).any()
            assert shipped[name].logits([walk])[0] == pytest.approx(logits, abs=1e-4)
            edges = len(walk.edges.target)
            walk.step(choose(walk.frontier.prior, walk.allowed))
            assert len(walk.edges.target) > edges


@pytest.mark.parametrize("name", STUDENTS)
def test_a_student_scores_each_candidate_and_cites_true_paths(shipped, model, split, name):
    student, audit = shipped[name], Audit(split.train)
    for user in USERS:
        (walk,) = play(student, [replace(model.environment, ranker=student).reset(user)])
        edges = np.arange(len(walk.evidence.target))
        assert walk.scores.shape == walk.items.shape and np.isfinite(walk.scores).all()
        assert student.support(walk, edges).shape == edges.shape
        listed = recommendations(walk, Restrictions(), 10, "student")
        assert len(listed) == 10
        for entry in listed:
            check_paths(audit, user, entry.item, entry.paths)
