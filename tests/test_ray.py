"""Batch scoring on a real local Ray."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

from connectionmind import Recommender
from connectionmind.serving.batch import job
from connectionmind.serving.batch.on_ray import RayScorer


@dataclass(frozen=True)
class FatalOnce(job.Job):
    """The first worker to reach `victim` writes its process id to `grave`, and kills itself."""

    victim: str = ""
    grave: str = ""

    def answers(self, model, users):
        if self.victim in users and not Path(self.grave).exists():
            Path(self.grave).write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return super().answers(model, users)


def test_ray_gives_the_local_output_though_a_worker_is_killed_midway(
    model_folder, tmp_path, monkeypatch, pytestconfig
):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))  # workers import this file
    monkeypatch.setattr(job, "USERS_PER_CHUNK", 32)
    model = Recommender.load(model_folder, policy_share=0.1)
    users = model.users()
    job.write_answers(model, users, job.Job(), tmp_path / "local.jsonl")
    fatal = FatalOnce(victim=users[80], grave=str(tmp_path / "grave"))
    job.write_answers(model, users, fatal, tmp_path / "ray.jsonl", RayScorer())
    assert int((tmp_path / "grave").read_text()) != os.getpid()
    local = (tmp_path / "local.jsonl").read_text()
    assert '"route":"policy"' in local and (tmp_path / "ray.jsonl").read_text() == local
