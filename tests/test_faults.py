"""Real signals and real failing writes, against a model that has a posted change."""

import json
import resource
import signal
import subprocess
import sys

import pytest

from connectionmind import Interaction, Recommender
from connectionmind.serving.batch import job
from connectionmind.serving.batch.on_cores import CoreScorer, usual_workers
from tests.support import QUICK_TOML, rich_dataset


@pytest.fixture
def retraining(own_model, tmp_path):
    """The arguments that train into the model's folder."""
    own_model.post(Interaction(user="posted", item="film-9"))
    rich_dataset(60).write_csv(tmp_path / "log")
    (tmp_path / "quick.toml").write_text(QUICK_TOML)
    return [
        "train",
        tmp_path / "log",
        "--out",
        tmp_path / "model",
        "--settings",
        tmp_path / "quick.toml",
        "--allow-smaller",
    ]


def answers(model):
    return [model.recommend(user, route="policy") for user in ("member-1", "posted")]


def test_a_killed_training_leaves_the_model_and_resumes(retraining, own_model, cli, tmp_path):
    before = answers(own_model)
    with subprocess.Popen(
        [sys.executable, "-m", "connectionmind", *retraining], stderr=subprocess.PIPE, text=True
    ) as run:
        assert any(line.startswith("Building the graph") for line in run.stderr)
        run.kill()
    assert (
        run.returncode == -signal.SIGKILL
        and answers(Recommender.load(tmp_path / "model")) == before
    )
    status, _, progress = cli(*retraining)
    assert (status, progress.count("Reusing")) == (0, 5)
    retrained = Recommender.load(tmp_path / "model")
    assert answers(retrained) != before and "posted" in retrained.model.dataset.interactions["user"]


def test_a_training_that_cannot_write_says_so_and_leaves_the_model(
    retraining, own_model, cli, tmp_path
):
    before, limits = answers(own_model), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        status, _, progress = cli(*retraining)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "what was there is unchanged" in progress.splitlines()[-1]
    assert (
        answers(Recommender.load(tmp_path / "model")) == before
        and len(list(tmp_path.glob("model/parts-*"))) == 1
    )


def test_workers_write_the_file_that_one_process_does(own_model, tmp_path, monkeypatch):
    own_model.post(Interaction(user="posted", item="film-9"))
    monkeypatch.setattr(job, "USERS_PER_CHUNK", 16)
    users, task = own_model.users()[::-1], job.Job(route="student")
    job.write_answers(own_model, users, task, tmp_path / "one.jsonl")
    job.write_answers(own_model, users, task, tmp_path / "two.jsonl", CoreScorer(2))
    assert (tmp_path / "one.jsonl").read_text() == (tmp_path / "two.jsonl").read_text()
    assert json.loads((tmp_path / "two.jsonl").read_text().splitlines()[0])["user"] == "posted"
    assert usual_workers(100, task) == usual_workers(10**6, job.Job()) == 1
