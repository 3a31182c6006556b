"""Teach the student a teacher's recorded decisions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from connectionmind.compiled import Array
from connectionmind.evidence.scene import Role, Scene
from connectionmind.stages import Stage
from connectionmind.students.network import StudentNetwork

BATCH_SIZE = 16
STEP_WEIGHT = 0.2
"""Steps only decide which paths are cited; items decide the ranking."""


class Lesson(NamedTuple):
    scene: Scene
    targets: Array
    """[rows] the probability of yes that the student should give."""


def distil(student: StudentNetwork, lessons: Sequence[Lesson], stage: Stage) -> None:
    def loss_of(numbers: Array) -> torch.Tensor:
        batch = [lessons[number] for number in numbers]
        logits = student([lesson.scene for lesson in batch])
        targets = torch.from_numpy(np.concatenate([lesson.targets for lesson in batch])).to(logits)
        is_item = np.concatenate([lesson.scene.roles for lesson in batch]) == Role.ITEM
        weights = torch.from_numpy(np.where(is_item, 1, STEP_WEIGHT)).to(logits)
        return binary_cross_entropy_with_logits(logits, targets, weights)

    stage.run(loss_of, len(lessons), BATCH_SIZE)
