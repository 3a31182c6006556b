"""Chunks of a batch run on Ray Data: a pool of student actors, and then a pool of policy actors.

A row is one chunk. The students answer its light users, the policies answer the rest, and the
driver gets a finished file.
"""

import math
import os
import pickle
import site
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from connectionmind.answers.results import Answer
from connectionmind.answers.router import USERS_PER_BATCH
from connectionmind.errors import OptionError, UnknownIdError, require_extra
from connectionmind.recommender import Recommender
from connectionmind.serving.batch.job import Chunk, Job, chunk_of

Row = dict[str, Any]
"""A chunk's "name", and the pickled "chunk": its users, then their answers, and last a Chunk."""


class _Actor:
    def __init__(self, folder: Path, options: Mapping[str, Any], job: Job) -> None:
        self.model = Recommender.load(folder, **options)
        self.job = job

    def fill_in(self, row: Row, for_policy: bool) -> list[str | Answer]:
        """The chunk, with this pool's users replaced by their answers. A deleted user stays."""
        chunk: list[str | Answer] = pickle.loads(row["chunk"])
        # In the batches of a local run, so that the policy pads and rounds as it would there.
        for start in range(0, len(chunk), USERS_PER_BATCH):
            batch = chunk[start : start + USERS_PER_BATCH]
            users = {
                place: user
                for place, user in enumerate(batch, start)
                if isinstance(user, str) and (for_policy or not self._is_heavy(user))
            }
            answered = self.job.answers(self.model, list(users.values()))
            answers = {answer.user: answer for answer in answered}
            for place, user in users.items():
                chunk[place] = answers.get(user, user)
        return chunk

    def _is_heavy(self, user: str) -> bool:
        try:
            return self.model.goes_to_policy(user, self.job.route)
        except UnknownIdError:  # deleted since the run began
            return False


class StudentActor(_Actor):
    def __init__(self, folder: Path, options: Mapping[str, Any], job: Job) -> None:
        # It was given no GPU, but its query encoder would take the first one that it sees.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        super().__init__(folder, options, job)

    def __call__(self, row: Row) -> Row:
        partly_answered = self.fill_in(row, for_policy=False)
        return row | {"chunk": pickle.dumps(partly_answered)}


class PolicyActor(_Actor):
    def __call__(self, row: Row) -> Row:
        filled = self.fill_in(row, for_policy=True)
        answers = [answer for answer in filled if isinstance(answer, Answer)]
        chunk = chunk_of(answers, row["name"])
        return {"name": row["name"], "chunk": pickle.dumps(chunk)}


@dataclass(frozen=True)
class RayScorer:
    """`address` is a cluster's, or "local". Every node must have the model at the same path."""

    address: str = "local"
    student_actors: int = 1
    policy_actors: int = 1

    def __call__(
        self, model: Recommender, job: Job, chunks: Mapping[str, Sequence[str]]
    ) -> Iterator[tuple[str, Chunk]]:
        if model.model.stored is None:
            raise OptionError("save the model first: Ray's workers open it from its folder")
        arguments = (model.model.stored.folder, model.options, job)
        rows = [
            {"name": name, "chunk": pickle.dumps(list(users))} for name, users in chunks.items()
        ]
        with _connected(self.address) as ray:
            resources = ray.cluster_resources()
            # An actor that found no CPU would wait for ever, so on a small cluster they share.
            cpus = min(1.0, resources.get("CPU", 0) / (self.student_actors + self.policy_actors))
            cpus = int(100 * cpus) / 100
            policy_gpus = gpu_per_actor(int(resources.get("GPU", 0)), self.policy_actors)
            pools = [
                (StudentActor, self.student_actors, 0),
                (PolicyActor, self.policy_actors, policy_gpus),
            ]

            data = ray.data.from_items(rows, override_num_blocks=len(rows))
            data.context.enable_progress_bars = False
            for actor, size, gpus in pools:
                data = data.map(
                    actor,
                    fn_constructor_args=arguments,
                    compute=ray.data.ActorPoolStrategy(size=size),
                    num_cpus=cpus,
                    num_gpus=gpus,
                )
            for row in data.iter_rows():
                yield row["name"], pickle.loads(row["chunk"])


def gpu_per_actor(gpus: int, actors: int) -> float:
    """A share of a GPU that spreads the actors over all of them, in whole hundredths.

    If the actors asked for no share, Ray would show each of them the first GPU.
    """
    if not gpus:
        return 0
    actors_per_gpu = math.ceil(actors / gpus)
    return math.floor(100 / actors_per_gpu) / 100


@contextmanager
def _connected(address: str) -> Iterator[ModuleType]:
    """Gives the module `ray`, connected."""
    require_extra("ray", "ray")
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, _local_environment(home) if address == "local" else {}),
    ):
        import ray.data

        ray.init(address, include_dashboard=False, logging_level="warning")
        try:
            yield ray
        finally:
            ray.shutdown()


def _local_environment(home: str) -> dict[str, str]:
    """The variables with which a local Ray listens only on loopback, and calls nothing outside."""
    # Even with usage reporting off, Ray asks the clouds' metadata addresses unless this file is
    # in its home.
    (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": home,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
