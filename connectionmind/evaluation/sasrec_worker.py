"""Run by `sasrec.py` in RecTools' environment. Each line of input is a number of epochs to have trained for."""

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

RANKED = 100


class WithoutPadding(TransformerLightningModule):
    """RecTools' softmax loss. Its own step also scores the padding, which in short histories is most of the work."""

    def training_step(self, batch: dict[str, torch.Tensor], batch_idx: int) -> torch.Tensor:
        items, is_real = self.torch_model.item_model.get_all_embeddings(), batch["y"] != 0
        states = self.torch_model.encode_sessions(batch, items)[is_real]
        return torch.nn.functional.cross_entropy(states @ items.T, batch["y"][is_real])


def main(folder: Path, settings: dict[str, Any]) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    user, item, steps_back = np.load(folder / "log.npy")
    time = pd.to_datetime(steps_back.max() - steps_back, unit="s")
    dataset = Dataset.construct(
        pd.DataFrame({"user_id": user, "item_id": item, "weight": 1.0, "datetime": time})
    )
    # About a hundred steps to an epoch, so that a log of few users still learns between two checks.
    users = np.unique(user)
    sizes = {
        "n_blocks": 2,
        "n_heads": 1,
        "n_factors": 64,
        "batch_size": int(np.clip(len(users) // 100, 16, 128)),
    }
    model, trained = (
        SASRecModel(**sizes, lr=3e-3, lightning_module_type=WithoutPadding, **settings),
        0,
    )
    for epochs in map(int, sys.stdin):
        with redirect_stdout(sys.stderr):
            model.fit_partial(dataset, epochs - trained, epochs - trained)
            ranked = model.recommend(
                users, dataset, RANKED, filter_viewed=True, on_unsupported_targets="ignore"
            )
        np.save(folder / "ranked.npy", ranked[["user_id", "item_id", "rank"]].to_numpy(np.int64).T)
        print(trained := epochs, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
