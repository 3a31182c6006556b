"""Loading and adapting causal language models, for the policy and the planner alike."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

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

transformers_logging.disable_progress_bar()

ROUTER = re.compile(r"\.(gate|router)(\.|$)")


def word_tokenizer(vocabulary: Sequence[str], blank: str, end: str) -> PreTrainedTokenizerFast:
    """`blank` pads, and stands for any unknown word."""
    words = Tokenizer(
        models.WordLevel({word: number for number, word in enumerate(vocabulary)}, blank)
    )
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token=blank, eos_token=end)


def load_causal_lm(source: str | Path, as_saved: bool = False) -> tuple[Any, Any]:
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
            disable_mmap=as_saved,  # a mapped file would stay open after its model folder has replaced it
        )
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise ModelError(
            f"{source}: cannot be loaded as a causal language model: {cause}"
        ) from error
    return model.to(best_device()), tokenizer


def load_tokenizer(source: str | Path) -> Any:
    # Mistral's own back end for its tekken files can neither add tokens nor read a special one as plain text.
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False, mistral_format=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def with_lora(model: Any, rank: int, seed: int, new_tokens: Sequence[int] = ()) -> Any:
    """The embeddings of `new_tokens` are trained too, at the input and at the output."""
    require_extra("peft", "llm")
    from peft import LoraConfig, get_peft_model

    tables = [model.get_input_embeddings()]
    tables += [] if model.config.tie_word_embeddings else [model.get_output_embeddings()]
    trainable = {
        name: list(new_tokens)
        for name, module in model.named_modules()
        if new_tokens and module in tables
    }
    torch.manual_seed(seed)
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=_text_projections(model),
        task_type="CAUSAL_LM",
        trainable_token_indices=trainable or None,
    )
    return get_peft_model(model, config)


def _text_projections(model: Any) -> list[str]:
    """PEFT's "all-linear" would also adapt a vision tower, which gets no gradient here, and a mixture's routers."""
    decoder = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    return [
        name
        for name, module in model.named_modules()
        if module in decoder and isinstance(module, nn.Linear | Conv1D) and not ROUTER.search(name)
    ]


def has_lora(model: Any) -> bool:
    return hasattr(model, "get_base_model")


def merged(model: Any) -> Any:
    return model.merge_and_unload() if has_lora(model) else model


def pad_right(sequences: Sequence[Array], value: int) -> Tensor:
    padded = np.full(
        (len(sequences), max(map(len, sequences)), *np.shape(sequences[0])[1:]), value, np.int64
    )
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    return torch.from_numpy(padded)


def logits_at(forward: Callable[..., Any], tokens: Tensor, rows: Array, positions: Array) -> Tensor:
    """[positions, vocabulary]: the logits for what follows tokens[rows, positions], and no others."""
    kept, places = np.unique(positions, return_inverse=True)
    logits = forward(
        input_ids=tokens, logits_to_keep=torch.from_numpy(kept).to(tokens.device), use_cache=False
    ).logits
    if logits.shape[1] != len(kept):  # an architecture that ignores `logits_to_keep`
        places = positions
    wanted = torch.from_numpy(rows * logits.shape[1] + places).to(tokens.device)
    return logits.flatten(0, 1).index_select(0, wanted).float()
