"""Queries and items as vectors, from a sentence-transformers model."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer
from transformers.utils import logging as transformers_logging

from connectionmind.errors import ModelError, require_extra
from connectionmind.support.compiled import Array
from connectionmind.support.hardware import best_device
from connectionmind.support.progress import track

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

transformers_logging.disable_progress_bar()

Side = Literal["query", "item"]
MARKERS: dict[Side, str] = {"query": "<|query|>", "item": "<|item|>"}
PROMPT_NAMES = {"query": ("query",), "item": ("document", "passage", "corpus")}
"""The names under which sentence-transformers looks for each side's prompt."""
SUPPORTED_MODULES = re.compile("Transformer Pooling( Dense)*( Normalize)?")
QUERY_AND_VALUE = re.compile(r".*\.(query|value|q|v|q_proj|v_proj|q_lin|v_lin)")
"""The usual names of attention's query and value projections, which LoRA tunes."""
MOST_TOKENS = 64
BATCH_SIZE = 128


class Encoder(nn.Module):
    """A transformer, its pooling, and any Dense layers after that.

    It pools as the source model does, unless it is `marked`. Then each text gets its side's
    marker token, and that token's state is the text's vector.
    """

    def __init__(
        self,
        backbone: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        pooling: str,
        marked: bool,
        width: int,
        prompts: Mapping[str, str] | None = None,
        projections: Sequence[Dense] = (),
    ) -> None:
        """`width` is where `encode` cuts its vectors. `prompts` open each side's texts."""
        super().__init__()
        require_extra("sentence_transformers", "query")
        from sentence_transformers.sentence_transformer.modules import Pooling

        device = best_device()
        self.backbone = backbone.to(device)
        self.tokenizer = tokenizer
        self.marked = marked
        self.width = width
        self.pooling = Pooling(backbone.config.hidden_size, pooling)
        self.prompts = dict(prompts or {})
        self.projections = nn.Sequential(*projections).float().to(device).requires_grad_(False)
        self.eval()

    @classmethod
    def pretrained(cls, source: str) -> Encoder:
        """`source` is a Hugging Face id or a folder."""
        require_extra("sentence_transformers", "query")
        from sentence_transformers import SentenceTransformer

        try:
            model = SentenceTransformer(
                source, trust_remote_code=False, model_kwargs={"use_safetensors": True}
            )
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise ModelError(
                f"{source}: cannot be loaded as an embedding model: {cause}"
            ) from error

        modules = list(model)
        layout = " ".join(type(module).__name__ for module in modules)
        if not SUPPORTED_MODULES.fullmatch(layout) or not modules[1].include_prompt:
            raise ModelError(
                f"{source}: only a transformer, plain pooling and Dense layers are supported, "
                f"not {layout}"
            )
        transformer, pooling, *later_modules = modules
        return cls(
            transformer.auto_model.float(),
            model.tokenizer,
            pooling.pooling_mode,
            marked=False,
            width=model.get_embedding_dimension(),
            prompts={side: _prompt_of(model, names) for side, names in PROMPT_NAMES.items()},
            projections=later_modules[: layout.count("Dense")],
        )

    def prepare_tuning(self, with_markers: bool) -> None:
        """After this, only the LoRA adapters and the markers' embeddings are trainable."""
        from peft import LoraConfig, get_peft_model

        markers = self._add_markers() if with_markers else None
        # ModernBERT and others hold query, key and value in one matrix, under names of their own.
        names = [name for name, _ in self.backbone.named_modules()]
        has_usual_names = any(QUERY_AND_VALUE.fullmatch(name) for name in names)
        targets = QUERY_AND_VALUE.pattern if has_usual_names else "all-linear"
        lora = LoraConfig(
            r=8, lora_alpha=32, target_modules=targets, trainable_token_indices=markers
        )
        self.backbone = get_peft_model(self.backbone, lora)

    def _add_markers(self) -> list[int]:
        """Returns their token ids. Each starts as the mean of the other tokens' embeddings."""
        self.tokenizer.add_tokens(list(MARKERS.values()), special_tokens=True)
        markers = self.tokenizer.convert_tokens_to_ids(list(MARKERS.values()))
        mean = self.backbone.get_input_embeddings().weight.detach().mean(dim=0)
        embeddings = self.backbone.resize_token_embeddings(len(self.tokenizer), mean_resizing=False)
        embeddings.weight.data[markers] = mean

        self.marked = True
        if self.pooling.pooling_mode != "lasttoken":
            self.pooling.pooling_mode = "cls"
        return markers

    def finish_tuning(self) -> None:
        self.backbone = self.backbone.merge_and_unload()

    def tokens(self, texts: Sequence[str], side: Side) -> list[list[int]]:
        prompt = self.prompts.get(side, "")
        rows = self.tokenizer(
            [prompt + text for text in texts],
            truncation=True,
            max_length=MOST_TOKENS,
            split_special_tokens=True,  # a marker that a user types is ordinary text
        )["input_ids"]
        if not self.marked:
            return rows

        # The marker goes where the model forms its summary: last in a decoder, and in place of
        # [CLS] in an encoder.
        marker = self.tokenizer.convert_tokens_to_ids(MARKERS[side])
        if self.pooling.pooling_mode == "lasttoken":
            return [[*row, marker] for row in rows]
        opening = [self.tokenizer.cls_token_id]
        return [[marker, *row[1:]] if row[:1] == opening else [marker, *row] for row in rows]

    def forward(self, texts: Sequence[str], side: Side) -> Tensor:
        """[texts, the full width], not normalised."""
        rows = self.tokens(texts, side)
        batch = self.tokenizer.pad({"input_ids": rows}, padding_side="right", return_tensors="pt")
        batch = batch.to(self.backbone.device)
        states = self.backbone(**batch).last_hidden_state  # [texts, tokens, hidden size]
        mask = batch["attention_mask"]
        pooled = self.pooling({"token_embeddings": states, "attention_mask": mask})
        return self.projections(pooled)["sentence_embedding"]

    @torch.inference_mode()
    def encode(self, texts: Sequence[str], side: Side) -> Array:
        """[texts, width] of length 1; all zeros for an empty text."""
        vectors = np.zeros((len(texts), self.width), np.float32)
        # Texts of a similar length share a batch, so that little of it is padding.
        not_empty = [number for number, text in enumerate(texts) if text]
        by_length = sorted(not_empty, key=lambda number: len(texts[number]))
        starts = range(0, len(by_length), BATCH_SIZE)
        for start in track(starts, f"batches of {side} vectors", len(starts)):
            batch = by_length[start : start + BATCH_SIZE]
            full_vectors = self([texts[number] for number in batch], side)
            vectors[batch] = unit_prefix(full_vectors, self.width).cpu().numpy()
        return vectors

    def save(self, folder: Path) -> None:
        self.backbone.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        projection: Dense
        for number, projection in enumerate(self.projections):
            subfolder = folder / f"dense-{number}"
            subfolder.mkdir()
            projection.save(str(subfolder))
        facts = {
            "pooling": self.pooling.pooling_mode,
            "marked": self.marked,
            "width": self.width,
            "prompts": self.prompts,
        }
        (folder / "encoder.json").write_text(json.dumps(facts), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Encoder:
        require_extra("sentence_transformers", "query")
        from sentence_transformers.sentence_transformer.modules import Dense

        backbone = AutoModel.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, disable_mmap=True
        )
        facts = json.loads((folder / "encoder.json").read_text(encoding="utf-8"))
        projections = [Dense.load(str(path)) for path in sorted(folder.glob("dense-*"))]
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        return cls(backbone, tokenizer, **facts, projections=projections)


def _prompt_of(model: SentenceTransformer, names: Sequence[str]) -> str:
    """The first prompt that the model has under one of these names, or else its default."""
    for name in (*names, model.default_prompt_name):
        if model.prompts.get(name):
            return model.prompts[name]
    return ""


def unit_prefix(vectors: Tensor, width: int) -> Tensor:
    """The first `width` dimensions of each vector, scaled to length 1."""
    return nn.functional.normalize(vectors[..., :width], dim=-1)
