"""SFT's examples and GRPO's rollouts, written out for a person to read."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from connectionmind.policies.learning import Draws, LanguagePolicy
from connectionmind.training.settings import Settings


class Transcript:
    """Writes each walk as a line of JSON, if the settings name a folder for that."""

    def __init__(self, policy: LanguagePolicy, settings: Settings, name: str) -> None:
        self._policy = policy
        self._path: Path | None = None
        is_first_process = os.environ.get("RANK", "0") == "0"
        if settings.transcripts and is_first_process:
            self._path = Path(settings.transcripts) / f"{name}.jsonl"
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text("")

    def write(self, rounds: Sequence[Draws], rewards: Mapping[str, float]) -> None:
        if not self._path:
            return
        record = {"rounds": [self._policy.transcript(draws) for draws in rounds], **rewards}
        with self._path.open("a", encoding="utf-8") as file:
            print(json.dumps(record, ensure_ascii=False), file=file)
