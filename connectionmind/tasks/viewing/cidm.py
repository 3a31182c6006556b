"""Recall: CIDM, a sequence model with five additions that each bring in the trigger."""

from collections.abc import Collection
from typing import get_args

import torch
from torch import Tensor, nn

from connectionmind.tasks.lists import ABSENT
from connectionmind.tasks.viewing.catalogue import (
    MOMENTS,
    Catalogue,
    ItemEmbedding,
    Requests,
    masked_mean,
)
from connectionmind.tasks.viewing.matching import Matcher
from connectionmind.training.stage_settings import Addition

ADDITIONS = get_args(Addition)
WIDTH, SHORT_TERM = 64, 6
VAE_WEIGHT = 0.05


class TriggerGatedLstm(nn.Module):
    """c = f·c + i·g + j·tanh(W t), where the second input gate j = sigmoid(U [x, t]) reads the trigger t."""

    def __init__(self, width: int, gated: bool) -> None:
        super().__init__()
        self.from_input, self.from_state = (
            nn.Linear(width, 4 * width),
            nn.Linear(width, 4 * width, bias=False),
        )
        self.second_gate = nn.Linear(2 * width, width) if gated else None
        self.from_trigger = nn.Linear(width, width) if gated else None

    def forward(self, inputs: Tensor, present: Tensor, trigger: Tensor) -> Tensor:
        """[batch, length, width] states. Padding, which comes first, leaves the cell empty."""
        admitted = torch.zeros_like(inputs)
        if self.second_gate and self.from_trigger:
            gate = self.second_gate(
                torch.cat([inputs, trigger[:, None].expand_as(inputs)], dim=2)
            ).sigmoid()
            admitted = gate * self.from_trigger(trigger).tanh()[:, None]
        state = cell = torch.zeros_like(trigger)
        states = []
        for gates, extra, is_there in zip(
            self.from_input(inputs).unbind(1), admitted.unbind(1), present.unbind(1), strict=True
        ):
            admit, forget, content, show = (gates + self.from_state(state)).chunk(4, dim=1)
            cell = (forget.sigmoid() * cell + admit.sigmoid() * content.tanh() + extra) * is_there[
                :, None
            ]
            state = show.sigmoid() * cell.tanh()
            states.append(state)
        return torch.stack(states, dim=1)


class TriggerCentredVae(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.encode, self.decode = nn.Linear(width, 2 * width), nn.Linear(width, width)

    def forward(self, history: Tensor, trigger: Tensor) -> tuple[Tensor, Tensor]:
        """The latent, and its loss. The prior lies at the trigger, with the batch's second moment as variance."""
        mean, log_variance = self.encode(history).chunk(2, dim=1)
        log_variance = log_variance - 4  # starts at the scale of the embeddings
        latent = mean + torch.randn_like(mean) * (log_variance / 2).exp() if self.training else mean
        prior_variance = trigger.detach().square().mean(dim=0) + 1e-4
        divergence = gaussian_divergence(mean, log_variance, trigger.detach(), prior_variance)
        return latent, divergence + nn.functional.mse_loss(self.decode(latent), history.detach())


def gaussian_divergence(
    mean: Tensor, log_variance: Tensor, prior_mean: Tensor, prior_variance: Tensor
) -> Tensor:
    """KL(posterior, prior), as a mean over the batch and the dimensions."""
    spread = (log_variance.exp() + (mean - prior_mean).square()) / prior_variance
    return (prior_variance.log() - log_variance + spread - 1).mean() / 2


class Cidm(Matcher):
    """Without any addition it is the plain parent, which never sees the trigger."""

    def __init__(self, catalogue: Catalogue, additions: Collection[str] = ADDITIONS) -> None:
        super().__init__(catalogue)
        self.additions = additions
        self.embed, self.embed_moment = (
            ItemEmbedding(catalogue, WIDTH),
            nn.Embedding(MOMENTS, WIDTH),
        )
        nn.init.zeros_(self.embed_moment.weight)
        self.lstm = TriggerGatedLstm(WIDTH, "trigger gate" in additions)
        self.ask_short, self.ask_long = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.vae = TriggerCentredVae(WIDTH) if "VAE" in additions else None
        fused = 2 + ("trigger layer" in additions)
        self.fuse = nn.Linear((fused + 1) * WIDTH, fused * WIDTH)
        self.output = nn.Linear(
            (2 + 2 * ("category histories" in additions) + bool(self.vae)) * WIDTH, WIDTH
        )
        self.dropout = nn.Dropout(0.2)

    def item_vectors(self, slots: Tensor) -> Tensor:
        return self.embed(slots)

    def request_vectors(self, requests: Requests) -> tuple[Tensor, Tensor]:
        slots, trigger_slot, moment = (
            requests["history"],
            requests["trigger"],
            self.embed_moment(requests["moment"]),
        )
        present = slots > 0
        history, trigger = self.embed(slots), self.dropout(self.embed(trigger_slot))
        states, habit = (
            self.lstm(history[:, -SHORT_TERM:], present[:, -SHORT_TERM:], trigger),
            masked_mean(history, present),
        )
        by_trigger = "trigger attention" in self.additions
        short = _attend(
            self.ask_short(trigger if by_trigger else states[:, -1]),
            states,
            present[:, -SHORT_TERM:],
        )
        long = habit + _attend(
            self.ask_long(trigger if by_trigger else habit) + moment, history, present
        )

        sources = [
            short,
            self.dropout(long),
            *([trigger] if "trigger layer" in self.additions else []),
        ]
        gates = self.fuse(torch.cat([*sources, moment], dim=1)).sigmoid().chunk(len(sources), dim=1)
        fused = 2 * torch.stack(
            [gate * source for gate, source in zip(gates, sources, strict=True)]
        ).sum(dim=0)
        parts, loss = [fused, moment], torch.zeros(())
        if "category histories" in self.additions:
            for codes in (self.embed.leaf, self.embed.top):
                parts.append(
                    masked_mean(history, present & (codes[slots] == codes[trigger_slot, None]))
                )
        if self.vae:
            latent, loss = self.vae(habit, trigger)
            parts.append(latent)
        return fused + self.output(self.dropout(torch.cat(parts, dim=1))), VAE_WEIGHT * loss


def _attend(query: Tensor, values: Tensor, present: Tensor) -> Tensor:
    weights = (values @ query[..., None])[..., 0].masked_fill(~present, ABSENT).softmax(
        dim=1
    ) * present
    return (weights[:, None] @ values)[:, 0]
