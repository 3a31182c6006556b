"""Loading and adapting causal language models, for the policy and the planner alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast
from transformers.pytorch_utils import Conv1D
from transformers.utils import logging as transformers_logging

from connectionmind.errors import ModelError, require_extra
from connectionmind.support.compiled import Array
from connectionmind.support.hardware import best_device, best_dtype

if TYPE_CHECKING:
    from peft import PeftModel
    from transformers import PreTrainedModel, PreTrainedTokenizerBase
    from transformers.modeling_outputs import CausalLMOutput

transformers_logging.disable_progress_bar()

EXPERT_ROUTER = re.compile(r"\.(gate|router)(\.|$)")
"""Matches the name of a module that routes tokens in a mixture of experts."""


def word_tokenizer(vocabulary: Sequence[str], blank: str, end: str) -> PreTrainedTokenizerFast:
    """One token for each word. `blank` pads, and stands for any unknown word."""
    numbers = {word: number for number, word in enumerate(vocabulary)}
    tokenizer = Tokenizer(models.WordLevel(numbers, blank))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token=blank, eos_token=end)


def load_causal_lm(
    source: str | Path, as_saved: bool = False
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """A model and its tokenizer, by Hugging Face id or folder. No code is loaded with them.

    `as_saved` keeps the precision in which a trained model was validated.
    """
    try:
        tokenizer = load_tokenizer(source)
        model = AutoModelForCausalLM.from_pretrained(
            source,
            dtype="auto" if as_saved else best_dtype(),
            use_safetensors=True,
            trust_remote_code=False,
            # A mapped file would stay open after its model folder has replaced it.
            disable_mmap=as_saved,
        )
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise ModelError(
            f"{source}: cannot be loaded as a causal language model: {cause}"
        ) from error
    return model.to(best_device()), tokenizer


def load_tokenizer(source: str | Path) -> PreTrainedTokenizerBase:
    # Mistral's own back end can neither add tokens nor read a special one as plain text.
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False, mistral_format=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def with_lora(
    model: PreTrainedModel, rank: int, seed: int, new_tokens: Sequence[int] = ()
) -> PeftModel:
    """The embeddings of `new_tokens` are trained too, at the input and at the output."""
    require_extra("peft", "llm")
    from peft import LoraConfig, get_peft_model

    embeddings = [model.get_input_embeddings()]
    if not model.config.tie_word_embeddings:
        embeddings.append(model.get_output_embeddings())
    trainable_tokens = {
        name: list(new_tokens)
        for name, module in model.named_modules()
        if new_tokens and module in embeddings
    }

    torch.manual_seed(seed)
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=_text_projections(model),
        task_type="CAUSAL_LM",
        trainable_token_indices=trainable_tokens or None,
    )
    return get_peft_model(model, config)


def _text_projections(model: PreTrainedModel) -> list[str]:
    """The names of the linear layers that LoRA adapts.

    PEFT's "all-linear" would also take a vision tower, which gets no gradient here, and the routers
    of a mixture of experts.
    """
    decoder = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    names = []
    for name, module in model.named_modules():
        is_projection = isinstance(module, nn.Linear | Conv1D)
        if is_projection and module in decoder and not EXPERT_ROUTER.search(name):
            names.append(name)
    return names


def has_lora(model: PreTrainedModel | PeftModel) -> bool:
    return hasattr(model, "get_base_model")


def merged(model: PreTrainedModel | PeftModel) -> PreTrainedModel:
    """With any LoRA adapter added into its weights."""
    return model.merge_and_unload() if has_lora(model) else model


def pad_right(sequences: Sequence[Array], value: int) -> Tensor:
    """[sequences, the longest one's length, …] of int64, with `value` after each one's end."""
    longest = max(map(len, sequences))
    entry_shape = np.shape(sequences[0])[1:]
    padded = np.full((len(sequences), longest, *entry_shape), value, np.int64)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    return torch.from_numpy(padded)


def logits_at(
    forward: Callable[..., CausalLMOutput], tokens: Tensor, rows: Array, positions: Array
) -> Tensor:
    """[len(positions), vocabulary] the logits for what follows each of tokens[rows, positions]."""
    kept, columns = np.unique(positions, return_inverse=True)
    logits_to_keep = torch.from_numpy(kept).to(tokens.device)
    output = forward(input_ids=tokens, logits_to_keep=logits_to_keep, use_cache=False)
    logits = output.logits  # [sequences, kept positions, vocabulary]
    if logits.shape[1] != len(kept):  # some architectures ignore `logits_to_keep`
        columns = positions
    wanted = torch.from_numpy(rows * logits.shape[1] + columns).to(tokens.device)
    return logits.flatten(0, 1).index_select(0, wanted).float()
