"""Run by `sasrec.py` in RecTools' environment.

Each line of input is a number of epochs to have trained for. The worker trains up to it, saves
every user's top items, and answers with a line.
"""

import json
import logging
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.nn.transformers.lightning import TransformerLightningModule

ITEMS_RANKED = 100


class WithoutPadding(TransformerLightningModule):
    """RecTools' softmax loss, less the padding, which in short histories is most of the work."""

    def training_step(self, batch: dict[str, torch.Tensor], batch_idx: int) -> torch.Tensor:
        items = self.torch_model.item_model.get_all_embeddings()  # [items, width]
        is_real = batch["y"] != 0  # [batch, positions]
        states = self.torch_model.encode_sessions(batch, items)[is_real]  # [real positions, width]
        return torch.nn.functional.cross_entropy(states @ items.T, batch["y"][is_real])


def main(folder: Path, settings: dict[str, Any]) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    user, item, steps_back = np.load(folder / "log.npy")
    time = pd.to_datetime(steps_back.max() - steps_back, unit="s")
    log = pd.DataFrame({"user_id": user, "item_id": item, "weight": 1.0, "datetime": time})
    dataset = Dataset.construct(log)
    users = np.unique(user)

    # About a hundred steps to an epoch, so that a log of few users still learns between two checks.
    batch_size = int(np.clip(len(users) // 100, 16, 128))
    model = SASRecModel(
        n_blocks=2,
        n_heads=1,
        n_factors=64,
        batch_size=batch_size,
        lr=3e-3,
        lightning_module_type=WithoutPadding,
        **settings,
    )
    trained = 0
    for line in sys.stdin:
        epochs = int(line)
        with redirect_stdout(sys.stderr):
            model.fit_partial(dataset, epochs - trained, epochs - trained)
            ranked = model.recommend(
                users, dataset, ITEMS_RANKED, filter_viewed=True, on_unsupported_targets="ignore"
            )
        np.save(folder / "ranked.npy", ranked[["user_id", "item_id", "rank"]].to_numpy(np.int64).T)
        trained = epochs
        print(trained, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
