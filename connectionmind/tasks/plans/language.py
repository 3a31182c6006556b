"""Words as tokens: one each for the compact model, and ordinary text for a pretrained one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby

import torch
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedModel, PreTrainedTokenizerBase

from connectionmind.policies.language_models import load_causal_lm, word_tokenizer
from connectionmind.support.hardware import best_device
from connectionmind.tasks.plans.examples import Context
from connectionmind.tasks.plans.library import ToolLibrary
from connectionmind.tasks.plans.rationales import Trace
from connectionmind.tasks.plans.wording import ANSWER, END, MARKERS, plain

UNKNOWN = "<UNKNOWN>"
FEWEST_USES = 5
"""A rarer word is unknown to the compact model, unless the library has it."""
EXAMPLES_PER_USE = 50
"""With few examples a word needs fewer uses: one for every so many examples."""
MOST_VALUES_PER_FIELD = 10
MOST_TOKENS_PER_FIELD = 24
COMPACT_SIZE = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
}


class Language:
    """Turns contexts and words into a model's tokens, and its tokens back into words.

    `fields` are the context's names, in the order in which the model reads them.
    """

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, fields: Sequence[str], library: ToolLibrary
    ) -> None:
        self.tokenizer = tokenizer
        self.fields = list(fields)
        self._library_words = _library_words(library)
        marker_tokens = tokenizer.convert_tokens_to_ids(MARKERS)
        self._token_of_marker = dict(zip(MARKERS, marker_tokens, strict=True))
        self.end = self._token_of_marker[END]

    def prompt(self, context: Context) -> list[int]:
        raise NotImplementedError

    def encode(self, words: Sequence[str], to_be_parsed: bool = False) -> list[int]:
        raise NotImplementedError

    def decode(self, tokens: Sequence[int]) -> list[str]:
        """Gives back the markers, and the words that were encoded `to_be_parsed`."""
        raise NotImplementedError


class CompactLanguage(Language):
    """Each word is one token."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, fields: Sequence[str], library: ToolLibrary
    ) -> None:
        super().__init__(tokenizer, fields, library)
        self._token_of_word: dict[str, int] = tokenizer.get_vocab()

    def prompt(self, context: Context) -> list[int]:
        words = _context_words(context, self.fields, self._library_words)
        return self.encode([*words, ANSWER])

    def encode(self, words: Sequence[str], to_be_parsed: bool = False) -> list[int]:
        unknown = self._token_of_word[UNKNOWN]
        return [self._token_of_word.get(word, unknown) for word in words]

    def decode(self, tokens: Sequence[int]) -> list[str]:
        return self.tokenizer.convert_ids_to_tokens(list(tokens))


class TextLanguage(Language):
    """A word may be several tokens, so a semicolon ends each word that is to be parsed."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, fields: Sequence[str], library: ToolLibrary
    ) -> None:
        super().__init__(tokenizer, fields, library)

        @lru_cache(maxsize=100_000)
        def tokens_of(text: str) -> list[int]:
            return tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

        self._tokens_of = tokens_of

    def prompt(self, context: Context) -> list[int]:
        tokens = []
        if self.tokenizer.bos_token_id is not None:
            tokens.append(self.tokenizer.bos_token_id)
        for name in self.fields:
            values = _values(context, name)
            if values:
                text = f" {plain(name)}: {', '.join(values)}"
                tokens += self._tokens_of(text)[:MOST_TOKENS_PER_FIELD]
                tokens += self._tokens_of(";")
        tokens.append(self._token_of_marker[ANSWER])
        return tokens

    def encode(self, words: Sequence[str], to_be_parsed: bool = False) -> list[int]:
        ending = ";" if to_be_parsed else ""
        tokens = []
        for word in words:
            if word in self._token_of_marker:
                tokens.append(self._token_of_marker[word])
            else:
                tokens += self._tokens_of(f" {word}{ending}")
        return tokens

    def decode(self, tokens: Sequence[int]) -> list[str]:
        marker_of_token = {token: marker for marker, token in self._token_of_marker.items()}
        words = []
        for is_marker, run in groupby(tokens, lambda token: token in marker_of_token):
            if is_marker:
                words += [marker_of_token[token] for token in run]
            else:
                text = self.tokenizer.decode(list(run), clean_up_tokenization_spaces=False)
                words += [plain(word) for word in text.split(";") if word.strip()]
        return words


def new_compact(
    traces: Sequence[Trace], library: ToolLibrary, seed: int
) -> tuple[PreTrainedModel, Language]:
    """A small Llama with random weights."""
    fields = _fields(traces)
    vocabulary = _vocabulary(traces, fields, library)
    config = LlamaConfig(
        vocab_size=len(vocabulary),
        **COMPACT_SIZE,
        # At the usual 0.02, so narrow a model takes thousands of steps to learn to copy a word.
        initializer_range=COMPACT_SIZE["hidden_size"] ** -0.5,
        tie_word_embeddings=True,
        bos_token_id=None,
        pad_token_id=vocabulary.index(UNKNOWN),
        eos_token_id=vocabulary.index(END),
    )
    torch.manual_seed(seed)
    model = LlamaForCausalLM(config).to(best_device())
    tokenizer = word_tokenizer(vocabulary, UNKNOWN, END)
    return model, CompactLanguage(tokenizer, fields, library)


def new_pretrained(
    source: str, traces: Sequence[Trace], library: ToolLibrary, seed: int
) -> tuple[PreTrainedModel, Language]:
    """The model with a new token for each marker."""
    model, tokenizer = load_causal_lm(source)
    tokenizer.add_tokens(MARKERS, special_tokens=True)
    torch.manual_seed(seed)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    markers = tokenizer.convert_tokens_to_ids(MARKERS)
    for embeddings in (model.get_input_embeddings(), model.get_output_embeddings()):
        # The markers start near the mean token. Without noise they would take long to tell apart.
        table = embeddings.weight.data  # [tokens, hidden]
        pretrained = table[: min(markers)]
        noise = torch.randn_like(table[markers])  # [markers, hidden]
        table[markers] = pretrained.mean(dim=0) + noise * pretrained.std(dim=0) / 2
    return model, TextLanguage(tokenizer, _fields(traces), library)


def _vocabulary(traces: Sequence[Trace], fields: Sequence[str], library: ToolLibrary) -> list[str]:
    """The markers, the library's words, and the words that are common in the traces."""
    library_words = _library_words(library)
    uses: Counter[str] = Counter()
    for trace in traces:
        uses.update(_context_words(trace.example.context, fields, library_words))
        for block in trace.rationale:
            uses.update(map(plain, block))
    fewest_uses = min(FEWEST_USES, len(traces) // EXAMPLES_PER_USE)
    common_words = {word for word, count in uses.items() if count >= fewest_uses}
    return [UNKNOWN, *MARKERS, *sorted(common_words | library_words)]


def _fields(traces: Iterable[Trace]) -> list[str]:
    """The contexts' names, in order of appearance."""
    return list(dict.fromkeys(name for trace in traces for name in trace.example.context))


def _library_words(library: ToolLibrary) -> set[str]:
    """The words that a plan can hold: the tools' names and their parameters' values."""
    words = set()
    for name, tool in library.tools.items():
        words.add(plain(name))
        for values in tool.parameters.values():
            words.update(map(plain, values))
    return words


def _values(context: Context, name: str) -> list[str]:
    given = context.get(name)
    if given is None:
        return []
    values = [given] if isinstance(given, str) else given
    return [plain(value) for value in values[:MOST_VALUES_PER_FIELD]]


def _context_words(context: Context, fields: Sequence[str], library_words: set[str]) -> list[str]:
    """A name and its value make one word, such as "hour=9".

    A value that a plan can hold stays a word of its own, so that the model can copy it.
    """
    words = []
    for name in fields:
        for value in _values(context, name) or [""]:
            if value in library_words:
                words += [f"{plain(name)}:", value]
            else:
                words.append(f"{plain(name)}={value}")
    return words
