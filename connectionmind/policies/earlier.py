"""The default policy of models that release 0.3.0 stored. Nothing trains one any more.

It is a small Llama that reads each action of the frontier as one position, and sees no node.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaForCausalLM

from connectionmind.exploration import ACTION_FEATURES, Walk
from connectionmind.support.compiled import Array

BINS, KNOTS = 64, 8


class CompactConfig(LlamaConfig):
    model_type = "connectionmind_compact"


class CompactLanguageModel(LlamaForCausalLM):
    config_class = CompactConfig

    def __init__(self, config: CompactConfig) -> None:
        super().__init__(config)
        self.embed_bins = nn.Linear(len(ACTION_FEATURES) * KNOTS, config.hidden_size)
        self.lm_head = nn.Linear(config.hidden_size, 2, bias=False)
        self.post_init()

    def forward(self, names: Tensor, bins: Tensor) -> Tensor:
        """[actions, 3] tokens and [actions, features] bins give [actions, (yes, no)]."""
        ramps = (bins[..., None] * (KNOTS / BINS) - torch.arange(KNOTS)).clamp(0, 1)
        actions = self.model.embed_tokens(names).sum(dim=1) + self.embed_bins(
            ramps.flatten(1) - 0.5
        )
        return self.lm_head(
            self.model(inputs_embeds=actions[None], use_cache=False).last_hidden_state[0]
        )


class CompactPolicy:
    """An action's logit is the rule's, plus the model's logit for yes less that for no."""

    def __init__(self, folder: Path) -> None:
        # Not mapped: the policy outlives its file when a refresh replaces that, and Windows cannot delete a mapped one.
        self.model = CompactLanguageModel.from_pretrained(
            folder, use_safetensors=True, disable_mmap=True
        ).eval()

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return list(map(self._logits, walks))

    @torch.inference_mode()
    def _logits(self, walk: Walk) -> Array:
        actions = walk.frontier
        first_tokens = BINS + np.cumsum([0, len(walk.graph.types), len(walk.graph.relations)])
        names = np.column_stack([actions.kind, actions.arrival, actions.relation]) + first_tokens
        bins = (actions.features * (BINS - 1)).round()
        yes, no = self.model(torch.from_numpy(names), torch.from_numpy(bins)).numpy().T
        return actions.prior + yes - no
