"""Loading and adapting causal language models, for the policy and the planner alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils import logging as transformers_logging

from connectionmind.errors import ModelError, require_extra
from connectionmind.hardware import best_device, best_dtype

transformers_logging.disable_progress_bar()
COMPACT_SIZE = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
}


def word_tokenizer(vocabulary: Sequence[str], blank: str, end: str) -> PreTrainedTokenizerFast:
    """`blank` pads, and stands for any unknown word."""
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(vocabulary)}, blank))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token=blank, eos_token=end)


def load_causal_lm(source: str | Path) -> tuple[Any, Any]:
    """A model and its tokenizer, by Hugging Face id or folder. No code is loaded with them."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        model = AutoModelForCausalLM.from_pretrained(
            source, dtype=best_dtype(), use_safetensors=True, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise ModelError(f"{source}: cannot be loaded as a causal language model: {cause}") from error
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return model.to(best_device()), tokenizer


def with_lora(model: Any, rank: int, seed: int, new_tokens: Sequence[int] = ()) -> Any:
    """The embeddings of `new_tokens` are trained too, at the input and at the output."""
    require_extra("peft", "llm")
    from peft import LoraConfig, get_peft_model

    tables = [model.get_input_embeddings()]
    tables += [] if model.config.tie_word_embeddings else [model.get_output_embeddings()]
    trainable = {name: list(new_tokens) for name, module in model.named_modules() if new_tokens and module in tables}
    torch.manual_seed(seed)
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        task_type="CAUSAL_LM",
        trainable_token_indices=trainable or None,
    )
    return get_peft_model(model, config)


def has_lora(model: Any) -> bool:
    return hasattr(model, "get_base_model")


def merged(model: Any) -> Any:
    return model.merge_and_unload() if has_lora(model) else model
