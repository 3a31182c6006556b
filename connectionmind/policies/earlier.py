"""The default policy of models that release 0.3.0 stored. It can be served, but not trained.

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

FEATURE_BINS = 64
"""Each feature of an action is rounded to one of so many values."""
RAMPS = 8
"""A feature is embedded piecewise linearly: each ramp rises from 0 to 1 over its share of bins."""


class CompactConfig(LlamaConfig):
    model_type = "connectionmind_compact"


class CompactLanguageModel(LlamaForCausalLM):
    config_class = CompactConfig

    def __init__(self, config: CompactConfig) -> None:
        super().__init__(config)
        self.embed_bins = nn.Linear(len(ACTION_FEATURES) * RAMPS, config.hidden_size)
        self.lm_head = nn.Linear(config.hidden_size, 2, bias=False)
        self.post_init()

    def forward(self, tokens: Tensor, bins: Tensor) -> Tensor:
        """[actions, 3] tokens and [actions, features] bins give [actions, 2] logits: yes and no."""
        along_ramps = bins[..., None] * (RAMPS / FEATURE_BINS) - torch.arange(RAMPS)
        ramps = along_ramps.clamp(0, 1)  # [actions, features, RAMPS]
        from_tokens = self.model.embed_tokens(tokens).sum(dim=1)  # [actions, width]
        from_features = self.embed_bins(ramps.flatten(1) - 0.5)  # [actions, width]
        sentence = (from_tokens + from_features)[None]  # [1, actions, width]
        states = self.model(inputs_embeds=sentence, use_cache=False).last_hidden_state[0]
        return self.lm_head(states)


class CompactPolicy:
    """An action's logit = the rule's + the model's logit for yes - its logit for no."""

    def __init__(self, folder: Path) -> None:
        # A refresh replaces the file while the policy lives, and Windows cannot delete a file that
        # is mapped into memory.
        model = CompactLanguageModel.from_pretrained(
            folder, use_safetensors=True, disable_mmap=True
        )
        self.model = model.eval()

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [self._logits(walk) for walk in walks]

    @torch.inference_mode()
    def _logits(self, walk: Walk) -> Array:
        actions = walk.frontier
        # After the bins, the vocabulary has a token for each kind, each arrival and each relation.
        sizes = [0, len(walk.graph.types), len(walk.graph.relations)]
        first_tokens = FEATURE_BINS + np.cumsum(sizes)
        tokens = np.column_stack([actions.kind, actions.arrival, actions.relation]) + first_tokens
        bins = (actions.features * (FEATURE_BINS - 1)).round()
        yes, no = self.model(torch.from_numpy(tokens), torch.from_numpy(bins)).numpy().T
        return actions.prior + yes - no
