"""The compact language model: a small Llama that reads each line of evidence tokens as one position."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.modeling_outputs import CausalLMOutput

from connectionmind.evidence.embedding import LevelEmbedding
from connectionmind.evidence.fields import LEVELS
from connectionmind.policies.compact_prompt import BLANK, ITEM, LINE_WIDTH, NO, VOCABULARY, YES
from connectionmind.policies.language_models import COMPACT_SIZE, word_tokenizer


class CompactConfig(LlamaConfig):
    # A type of its own, so that the Auto classes refuse the folder and do not misread it as a plain Llama.
    model_type = "connectionmind_compact"


class CompactLanguageModel(LlamaForCausalLM):
    """Sums a line's token embeddings before attention, which then runs over lines and not over tokens.

    It predicts only answers, each from its own line and the lines above; it never reads an answer.
    """

    config_class = CompactConfig

    def __init__(self, config: CompactConfig) -> None:
        super().__init__(config)
        self.embed_levels = LevelEmbedding(LINE_WIDTH - 2, config.hidden_size)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size)
        self.post_init()

    def forward(self, input_ids: Tensor, logits_to_keep: Tensor | None = None, **unused: Any) -> CausalLMOutput:
        """Next-token logits at the positions `logits_to_keep`, or at all; uniform unless an answer is next."""
        lines = input_ids.unflatten(1, (-1, LINE_WIDTH))
        heads, levels = lines[..., 0], lines[..., 1:-1].clamp(max=LEVELS - 1)
        embedded = self.model.embed_tokens(heads) + self.embed_levels(levels, heads >= ITEM)
        # Padding follows the last line, where causal attention never looks: no mask is needed.
        states = self.model(inputs_embeds=embedded, use_cache=False).last_hidden_state
        positions = torch.arange(input_ids.shape[1], device=self.device) if logits_to_keep is None else logits_to_keep
        logits = self.lm_head(states.index_select(1, positions // LINE_WIDTH))
        return CausalLMOutput(logits=logits * (positions % LINE_WIDTH == LINE_WIDTH - 2)[:, None])


def new_compact_model(seed: int) -> CompactLanguageModel:
    config = CompactConfig(
        vocab_size=len(VOCABULARY),
        **COMPACT_SIZE,
        pad_token_id=BLANK,
        eos_token_id=BLANK,
        bos_token_id=None,
        use_cache=False,
    )
    torch.manual_seed(seed)
    model = CompactLanguageModel(config)
    with torch.no_grad():
        # Start by answering, and mostly no, so that early steps go to learning the evidence.
        model.lm_head.bias[[YES, NO]] = torch.tensor([6.0, 8.0])
    return model


def compact_tokenizer() -> PreTrainedTokenizerFast:
    return word_tokenizer(VOCABULARY, "<blank>", "<blank>")
