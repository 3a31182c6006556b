"""The graph language model, as it is trained: a Llama that reads a history as a sentence."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import LlamaConfig, LlamaForCausalLM

from connectionmind.exploration import Ranker
from connectionmind.graphs.graph import Graph
from connectionmind.policies.graph.policy import GraphPolicy
from connectionmind.policies.graph.vocabulary import Vocabulary
from connectionmind.students.fading import RMS_EPSILON
from connectionmind.students.network import ExpansionNetwork, weights_of
from connectionmind.support.compiled import Array
from connectionmind.support.hardware import best_device

WIDTH_PER_HEAD = 64
"""There is one attention head for so many units."""
FEWEST_HEADS = 2
WORD_DEVIATION = 0.02
ROTARY_BASE = 100.0
"""Far below a text model's, since a sentence has only some dozens of positions."""


class GraphConfig(LlamaConfig):
    """It also has the graph's `relations` and `types`, which size the head and the list gate."""

    # With a type of its own, the Auto classes refuse the folder and do not take it for a Llama.
    model_type = "connectionmind_graph"


class GraphLanguageModel(LlamaForCausalLM):
    """The body, `model`, makes a state of a history, and is trained by `pretraining.py`.

    The head and the two gates turn that state into logits, by the formulas of `Guided`. SFT and
    GRPO train them.
    """

    config_class = GraphConfig

    def __init__(self, config: GraphConfig) -> None:
        config._attn_implementation = "eager"  # the fused kernel is slower on windows this short
        super().__init__(config)
        nn.init.normal_(self.model.embed_tokens.weight, std=WORD_DEVIATION)
        # These three start so that the model reads the rule's lists and keeps the ranker's order.
        self.head = ExpansionNetwork(config)
        self.list_gate = nn.Parameter(torch.zeros(len(config.relations)))
        self.item_gate = nn.Parameter(torch.zeros(2, 3))  # [gate inputs, (a, b, c)]

    @classmethod
    def new(
        cls, graph: Graph, words: int, width: int, layers: int, window: int, seed: int
    ) -> GraphLanguageModel:
        torch.manual_seed(seed)
        config = GraphConfig(
            vocab_size=words + 1,  # with a spare row, since a table may not be empty
            hidden_size=width,
            intermediate_size=2 * width,
            num_hidden_layers=layers,
            num_attention_heads=max(width // WIDTH_PER_HEAD, FEWEST_HEADS),
            max_position_embeddings=window,
            hidden_act="relu",
            rope_theta=ROTARY_BASE,
            rms_norm_eps=RMS_EPSILON,
            initializer_range=0.06,
            tie_word_embeddings=True,
            use_cache=False,
            bos_token_id=None,
            eos_token_id=0,
            pad_token_id=0,
            relations=graph.relations,
            types=graph.types,
        )
        return cls(config).to(best_device())

    @classmethod
    def of(cls, policy: GraphPolicy) -> GraphLanguageModel:
        """The model of a served policy, to train further."""
        model = cls(GraphConfig.from_dict(dict(policy.reader.config)))
        model.take(policy.weights)
        return model.to(best_device())

    def take(self, weights: Mapping[str, Array]) -> None:
        """Load those of these weights for which it has a parameter."""
        tensors = {name: torch.tensor(values) for name, values in weights.items()}
        self.load_state_dict(tensors, strict=False)

    def forward(self, inputs_embeds: Tensor, **unused: object) -> Tensor:
        """[sentences, positions, width] normalised vectors of items give the state after each."""
        # Padding follows the last item, where causal attention never looks: no mask is needed.
        return self.model(inputs_embeds=inputs_embeds, use_cache=False).last_hidden_state

    def item_vectors(self, words: Tensor, weights: Tensor) -> Tensor:
        """[items, width] Σ weight · the word's vector, from [items, places] of a `Spelling`."""
        word_vectors = self.model.embed_tokens.weight
        return functional.embedding_bag(words, word_vectors, mode="sum", per_sample_weights=weights)

    def served(self, vocabulary: Vocabulary, ranker: Ranker) -> GraphPolicy:
        """A compiled copy of it as it now is."""
        return GraphPolicy.of(self.config.to_dict(), weights_of(self), vocabulary, ranker)


def normalised(vectors: Tensor) -> Tensor:
    """RMS normalisation along the last axis: x / √(mean(x²) + ε)"""
    return functional.rms_norm(vectors, vectors.shape[-1:], eps=RMS_EPSILON)
