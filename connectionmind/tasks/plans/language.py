"""Words as tokens: one each for the compact model, and ordinary text for a pretrained one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from connectionmind.policies.language_models import load_causal_lm, word_tokenizer
from connectionmind.support.hardware import best_device
from connectionmind.tasks.plans.examples import Context
from connectionmind.tasks.plans.library import ToolLibrary
from connectionmind.tasks.plans.rationales import Trace
from connectionmind.tasks.plans.wording import ANSWER, END, MARKERS, plain

UNKNOWN = "<UNKNOWN>"
FEWEST_USES, VALUES_READ, TOKENS_PER_WORD = 5, 10, 24
COMPACT_SIZE = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
}


class Language:
    """`fields` are the context's names, in the order in which the model reads them."""

    def __init__(self, tokenizer: Any, fields: Sequence[str], library: ToolLibrary) -> None:
        self.tokenizer, self.fields, self._library_words = (
            tokenizer,
            list(fields),
            _library_words(library),
        )
        self._markers = dict(zip(MARKERS, tokenizer.convert_tokens_to_ids(MARKERS), strict=True))
        self.end = self._markers[END]

    def prompt(self, context: Context) -> list[int]:
        raise NotImplementedError

    def encode(self, words: Sequence[str], to_be_parsed: bool = False) -> list[int]:
        raise NotImplementedError

    def decode(self, tokens: Sequence[int]) -> list[str]:
        """Gives back the markers, and the words that were encoded `to_be_parsed`."""
        raise NotImplementedError


class CompactLanguage(Language):
    def __init__(self, tokenizer: Any, fields: Sequence[str], library: ToolLibrary) -> None:
        super().__init__(tokenizer, fields, library)
        self._numbers: dict[str, int] = tokenizer.get_vocab()

    def prompt(self, context: Context) -> list[int]:
        return self.encode([*_context_words(context, self.fields, self._library_words), ANSWER])

    def encode(self, words: Sequence[str], to_be_parsed: bool = False) -> list[int]:
        return [self._numbers.get(word, self._numbers[UNKNOWN]) for word in words]

    def decode(self, tokens: Sequence[int]) -> list[str]:
        return self.tokenizer.convert_ids_to_tokens(list(tokens))


class TextLanguage(Language):
    def __init__(self, tokenizer: Any, fields: Sequence[str], library: ToolLibrary) -> None:
        super().__init__(tokenizer, fields, library)
        self._of_text = lru_cache(maxsize=100_000)(
            lambda text: tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        )

    def prompt(self, context: Context) -> list[int]:
        tokens = [] if self.tokenizer.bos_token_id is None else [self.tokenizer.bos_token_id]
        for name in self.fields:
            if values := _values(context, name):
                tokens += self._of_text(f" {plain(name)}: {', '.join(values)}")[
                    :TOKENS_PER_WORD
                ] + self._of_text(";")
        return [*tokens, self._markers[ANSWER]]

    def encode(self, words: Sequence[str], to_be_parsed: bool = False) -> list[int]:
        tokens: list[int] = []
        for word in words:
            tokens += (
                [self._markers[word]]
                if word in self._markers
                else self._of_text(f" {word}{';' * to_be_parsed}")
            )
        return tokens

    def decode(self, tokens: Sequence[int]) -> list[str]:
        markers, words = {token: marker for marker, token in self._markers.items()}, []
        for is_marker, run in groupby(tokens, markers.__contains__):
            if is_marker:
                words += [markers[token] for token in run]
            else:
                text = self.tokenizer.decode(list(run), clean_up_tokenization_spaces=False)
                words += [plain(word) for word in text.split(";") if word.strip()]
        return words


def new_compact(traces: Sequence[Trace], library: ToolLibrary, seed: int) -> tuple[Any, Language]:
    """A small Llama, whose words are the library's and those common in the traces."""
    fields, shared = _fields(traces), _library_words(library)
    uses = Counter(
        word for trace in traces for word in _context_words(trace.example.context, fields, shared)
    )
    uses.update(plain(word) for trace in traces for block in trace.rationale for word in block)
    common = {word for word, count in uses.items() if count >= min(FEWEST_USES, len(traces) // 50)}
    vocabulary = [UNKNOWN, *MARKERS, *sorted(common | shared)]
    config = LlamaConfig(
        vocab_size=len(vocabulary),
        **COMPACT_SIZE,
        # At the usual 0.02, attention this narrow takes thousands of steps to learn to copy from the context.
        initializer_range=COMPACT_SIZE["hidden_size"] ** -0.5,
        tie_word_embeddings=True,
        bos_token_id=None,
        pad_token_id=vocabulary.index(UNKNOWN),
        eos_token_id=vocabulary.index(END),
    )
    torch.manual_seed(seed)
    return LlamaForCausalLM(config).to(best_device()), CompactLanguage(
        word_tokenizer(vocabulary, UNKNOWN, END), fields, library
    )


def new_pretrained(
    source: str, traces: Sequence[Trace], library: ToolLibrary, seed: int
) -> tuple[Any, Language]:
    """The model with a new token for each marker."""
    model, tokenizer = load_causal_lm(source)
    tokenizer.add_tokens(MARKERS, special_tokens=True)
    torch.manual_seed(seed)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    markers = tokenizer.convert_tokens_to_ids(MARKERS)
    for table in (
        model.get_input_embeddings().weight.data,
        model.get_output_embeddings().weight.data,
    ):
        # Near the mean but apart from each other, or the reserved tokens would take long to tell apart.
        known = table[: min(markers)]
        table[markers] = known.mean(dim=0) + torch.randn_like(table[markers]) * known.std(dim=0) / 2
    return model, TextLanguage(tokenizer, _fields(traces), library)


def _fields(traces: Iterable[Trace]) -> list[str]:
    return list(dict.fromkeys(name for trace in traces for name in trace.example.context))


def _library_words(library: ToolLibrary) -> set[str]:
    values = (
        value
        for tool in library.tools.values()
        for listed in tool.parameters.values()
        for value in listed
    )
    return set(map(plain, [*library.tools, *values]))


def _values(context: Context, name: str) -> list[str]:
    given = context.get(name)
    return [
        plain(value) for value in ([given] if isinstance(given, str) else given or [])[:VALUES_READ]
    ]


def _context_words(context: Context, fields: Sequence[str], library_words: set[str]) -> list[str]:
    """One word for a name and its value; but a value that a plan can hold stays itself, so that it can be copied."""
    words = []
    for name in fields:
        for value in _values(context, name) or [""]:
            words += (
                [f"{plain(name)}:", value] if value in library_words else [f"{plain(name)}={value}"]
            )
    return words
