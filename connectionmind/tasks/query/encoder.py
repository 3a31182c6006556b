"""Queries and items as vectors, from a sentence-transformers model."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer
from transformers.utils import logging as transformers_logging

from connectionmind.errors import ModelError, require_extra
from connectionmind.support.compiled import Array
from connectionmind.support.hardware import best_device
from connectionmind.support.progress import track

transformers_logging.disable_progress_bar()
Side = Literal["query", "item"]
MARKERS: dict[Side, str] = {"query": "<|query|>", "item": "<|item|>"}
PROMPTS = {"query": ("query",), "item": ("document", "passage", "corpus")}
"""The names under which sentence-transformers looks for each side's prompt."""
QUERY_AND_VALUE = re.compile(r".*\.(query|value|q|v|q_proj|v_proj|q_lin|v_lin)")
MOST_TOKENS, BATCH_SIZE = 64, 128


class Encoder(nn.Module):
    """Pools as its source does, unless it is `marked`: then each text gets a marker token, and is pooled there."""

    def __init__(
        self,
        backbone: Any,
        tokenizer: Any,
        pooling: str,
        marked: bool,
        width: int,
        prompts: Mapping[str, str] | None = None,
        projections: Sequence[Any] = (),
    ) -> None:
        """`width` is where `encode` cuts its vectors. `prompts` open each side's texts, and Dense layers end it."""
        super().__init__()
        require_extra("sentence_transformers", "query")
        from sentence_transformers.sentence_transformer.modules import Pooling

        self.backbone, self.tokenizer, self.marked, self.width = (
            backbone.to(best_device()),
            tokenizer,
            marked,
            width,
        )
        self.pooling, self.prompts = (
            Pooling(backbone.config.hidden_size, pooling),
            dict(prompts or {}),
        )
        self.projections = (
            nn.Sequential(*projections).float().to(best_device()).requires_grad_(False)
        )
        self.eval()

    @classmethod
    def pretrained(cls, source: str) -> Encoder:
        require_extra("sentence_transformers", "query")
        from sentence_transformers import SentenceTransformer

        try:
            model: Any = SentenceTransformer(
                source, trust_remote_code=False, model_kwargs={"use_safetensors": True}
            )
        except (OSError, ValueError) as error:
            raise ModelError(
                f"{source}: cannot be loaded as an embedding model: {str(error).splitlines()[0]}"
            ) from error
        modules, kinds = list(model), " ".join(type(module).__name__ for module in model)
        if (
            not re.fullmatch("Transformer Pooling( Dense)*( Normalize)?", kinds)
            or not modules[1].include_prompt
        ):
            raise ModelError(
                f"{source}: only a transformer, plain pooling and Dense layers are supported, not {kinds}"
            )
        usual = model.prompts.get(model.default_prompt_name)
        prompts = {
            side: next(filter(None, map(model.prompts.get, names)), usual) or ""
            for side, names in PROMPTS.items()
        }
        return cls(
            model[0].auto_model.float(),
            model.tokenizer,
            model[1].pooling_mode,
            False,
            model.get_embedding_dimension(),
            prompts,
            modules[2 : 2 + kinds.count("Dense")],
        )

    def prepare_tuning(self, with_markers: bool) -> None:
        from peft import LoraConfig, get_peft_model

        markers = self._add_markers() if with_markers else None
        # ModernBERT and others hold query, key and value in one matrix, under names of their own.
        has_them = any(QUERY_AND_VALUE.fullmatch(name) for name, _ in self.backbone.named_modules())
        projections = QUERY_AND_VALUE.pattern if has_them else "all-linear"
        lora = LoraConfig(
            r=8, lora_alpha=32, target_modules=projections, trainable_token_indices=markers
        )
        self.backbone = get_peft_model(self.backbone, lora)

    def _add_markers(self) -> list[int]:
        self.tokenizer.add_tokens(list(MARKERS.values()), special_tokens=True)
        markers = self.tokenizer.convert_tokens_to_ids(list(MARKERS.values()))
        mean = self.backbone.get_input_embeddings().weight.detach().mean(dim=0)
        self.backbone.resize_token_embeddings(len(self.tokenizer), mean_resizing=False).weight.data[
            markers
        ] = mean
        self.marked = True
        if self.pooling.pooling_mode != "lasttoken":
            self.pooling.pooling_mode = "cls"
        return markers

    def finish_tuning(self) -> None:
        self.backbone = self.backbone.merge_and_unload()

    def tokens(self, texts: Sequence[str], side: Side) -> list[list[int]]:
        """A marker ends a decoder's text, and takes the place of an encoder's [CLS], where its summary forms."""
        # A marker typed by a user is split into ordinary tokens.
        texts = [self.prompts.get(side, "") + text for text in texts]
        rows = self.tokenizer(
            texts, truncation=True, max_length=MOST_TOKENS, split_special_tokens=True
        )["input_ids"]
        if not self.marked:
            return rows
        marker, opening = (
            self.tokenizer.convert_tokens_to_ids(MARKERS[side]),
            self.tokenizer.cls_token_id,
        )
        if self.pooling.pooling_mode == "lasttoken":
            return [[*row, marker] for row in rows]
        return [[marker, *row[row[:1] == [opening] :]] for row in rows]

    def forward(self, texts: Sequence[str], side: Side) -> Tensor:
        """[texts, the full width], not normalised."""
        batch = self.tokenizer.pad(
            {"input_ids": self.tokens(texts, side)}, padding_side="right", return_tensors="pt"
        )
        batch = batch.to(self.backbone.device)
        states = self.backbone(**batch).last_hidden_state
        pooled = self.pooling(
            {"token_embeddings": states, "attention_mask": batch["attention_mask"]}
        )
        return self.projections(pooled)["sentence_embedding"]

    @torch.inference_mode()
    def encode(self, texts: Sequence[str], side: Side) -> Array:
        """[texts, width] of length 1; all zeros for an empty text."""
        vectors = np.zeros((len(texts), self.width), np.float32)
        order = sorted(
            (number for number, text in enumerate(texts) if text),
            key=lambda number: len(texts[number]),
        )
        starts = range(0, len(order), BATCH_SIZE)
        for start in track(starts, f"batches of {side} vectors", len(starts)):
            batch = order[start : start + BATCH_SIZE]
            vectors[batch] = (
                cut(self([texts[number] for number in batch], side), self.width).cpu().numpy()
            )
        return vectors

    def save(self, folder: Path) -> None:
        self.backbone.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        facts = {
            "pooling": self.pooling.pooling_mode,
            "marked": self.marked,
            "width": self.width,
            "prompts": self.prompts,
        }
        projections: Any = self.projections
        for number, projection in enumerate(projections):
            (folder / f"dense-{number}").mkdir()
            projection.save(str(folder / f"dense-{number}"))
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
        return cls(
            backbone,
            AutoTokenizer.from_pretrained(folder, trust_remote_code=False),
            **facts,
            projections=projections,
        )


def cut(vectors: Tensor, width: int) -> Tensor:
    return nn.functional.normalize(vectors[..., :width], dim=-1)
