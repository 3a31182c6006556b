"""Chunks of a batch run on Ray Data: a pool of student actors, and then a pool of policy actors.

A row is one chunk. The students answer its light users, the policies the rest, and the driver gets a finished file.
"""

import os
import pickle
import site
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from connectionmind.answering import USERS_PER_BATCH
from connectionmind.answers.types import Answer
from connectionmind.batch.job import Job, chunk_file
from connectionmind.errors import OptionError, require_extra
from connectionmind.recommender import Recommender

Row = dict[str, Any]


class _Actor:
    def __init__(self, folder: Path, options: Mapping[str, Any], job: Job) -> None:
        self.model, self.job = Recommender.load(folder, **options), job

    def fill_in(self, row: Row, for_policy: bool) -> list[Any]:
        """The chunk, with this side's users replaced by their answers."""
        chunk: list[str | Answer] = pickle.loads(row["chunk"])
        # In the batches of a local run, so that the policy pads and rounds as it would there.
        for start in range(0, len(chunk), USERS_PER_BATCH):
            users = {
                place: user
                for place, user in enumerate(chunk[start : start + USERS_PER_BATCH], start)
                if isinstance(user, str) and (for_policy or not self.model.goes_to_policy(user, self.job.route))
            }
            for place, answer in zip(users, self.job.answers(self.model, list(users.values())), strict=True):
                chunk[place] = answer
        return chunk


class StudentActor(_Actor):
    def __call__(self, row: Row) -> Row:
        return row | {"chunk": pickle.dumps(self.fill_in(row, for_policy=False))}


class PolicyActor(_Actor):
    def __call__(self, row: Row) -> Row:
        return {"name": row["name"], "file": chunk_file(self.fill_in(row, for_policy=True), row["name"])}


@dataclass(frozen=True)
class RayScorer:
    """`address` is a cluster's, or "local". Every node must see the model folder at the same path."""

    address: str = "local"
    student_actors: int = 1
    policy_actors: int = 1

    def __call__(
        self, model: Recommender, job: Job, chunks: Mapping[str, Sequence[str]]
    ) -> Iterator[tuple[str, bytes]]:
        if model.model.stored is None:
            raise OptionError("save the model first: Ray's workers open it from its folder")
        arguments = model.model.stored.folder, model.options, job
        rows = [{"name": name, "chunk": pickle.dumps(list(users))} for name, users in chunks.items()]
        with _connected(self.address) as ray:
            resources = ray.cluster_resources()
            # An actor that found no CPU would wait for ever, so on a small cluster they share.
            cpus = min(1.0, resources.get("CPU", 0) / (self.student_actors + self.policy_actors))
            gpus = int(resources.get("GPU", 0) >= self.policy_actors)
            data = ray.data.from_items(rows, override_num_blocks=len(rows))
            data.context.enable_progress_bars = False
            for actor, size, gpu in ((StudentActor, self.student_actors, 0), (PolicyActor, self.policy_actors, gpus)):
                pool = ray.data.ActorPoolStrategy(size=size)
                data = data.map(
                    actor, fn_constructor_args=arguments, compute=pool, num_cpus=int(100 * cpus) / 100, num_gpus=gpu
                )
            for row in data.iter_rows():
                yield row["name"], row["file"]


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    require_extra("ray", "ray")
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, _private(home) if address == "local" else {}),
    ):
        import ray.data

        ray.init(address, include_dashboard=False, logging_level="warning")
        try:
            yield ray
        finally:
            ray.shutdown()


def _private(home: str) -> dict[str, str]:
    """The environment in which a local Ray listens on loopback only, and speaks to nothing outside."""
    # Even with usage reporting off, Ray asks the clouds' metadata addresses unless this file is in its home.
    (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": home,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
