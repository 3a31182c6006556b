"""Recall: CIDM, a sequence model with five additions that each bring in the trigger."""

from collections.abc import Collection
from typing import get_args

import torch
from torch import Tensor, nn

from connectionmind.tasks.lists import MASKED_LOGIT
from connectionmind.tasks.viewing.embedding import ItemEmbedding, masked_mean
from connectionmind.tasks.viewing.inner_product import InnerProductNetwork
from connectionmind.tasks.viewing.vocabulary import MOMENTS, ItemVocabulary, Requests
from connectionmind.training.stage_settings import Addition

ADDITIONS = get_args(Addition)
WIDTH = 64
SHORT_TERM_VISITS = 6
VAE_WEIGHT = 0.05


class TriggerGatedLstm(nn.Module):
    """An LSTM with a second input gate j, which lets the trigger t into the cell.

    j = sigmoid(U [x, t])
    c = f·c + i·g + j·tanh(W t)
    h = o·tanh(c)
    """

    def __init__(self, width: int, gated: bool) -> None:
        super().__init__()
        self.from_input = nn.Linear(width, 4 * width)
        self.from_state = nn.Linear(width, 4 * width, bias=False)
        self.second_gate = nn.Linear(2 * width, width) if gated else None
        self.from_trigger = nn.Linear(width, width) if gated else None

    def forward(self, inputs: Tensor, present: Tensor, trigger: Tensor) -> Tensor:
        """Inputs and states are [batch, length, width], and the trigger is [batch, width]."""
        trigger_terms = torch.zeros_like(inputs)
        if self.second_gate is not None and self.from_trigger is not None:
            with_trigger = torch.cat([inputs, trigger[:, None].expand_as(inputs)], dim=2)
            second_gate = self.second_gate(with_trigger).sigmoid()
            trigger_terms = second_gate * self.from_trigger(trigger).tanh()[:, None]

        input_terms = self.from_input(inputs)  # [batch, length, 4 · width]
        steps = zip(input_terms.unbind(1), trigger_terms.unbind(1), present.unbind(1), strict=True)
        state = cell = torch.zeros_like(trigger)
        states = []
        for input_term, trigger_term, is_present in steps:
            i, f, g, o = (input_term + self.from_state(state)).chunk(4, dim=1)
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh() + trigger_term
            cell = cell * is_present[:, None]  # padding comes first, and leaves the cell empty
            state = o.sigmoid() * cell.tanh()
            states.append(state)
        return torch.stack(states, dim=1)


class TriggerCentredVae(nn.Module):
    """A VAE over the history's mean vector, whose prior lies at the trigger."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.encode = nn.Linear(width, 2 * width)
        self.decode = nn.Linear(width, width)

    def forward(self, history: Tensor, trigger: Tensor) -> tuple[Tensor, Tensor]:
        """The latent and its loss. The inputs and the latent are [batch, width]."""
        mean, log_variance = self.encode(history).chunk(2, dim=1)
        log_variance = log_variance - 4  # starts at the scale of the embeddings
        latent = mean
        if self.training:
            latent = mean + torch.randn_like(mean) * (log_variance / 2).exp()

        prior_mean = trigger.detach()
        prior_variance = prior_mean.square().mean(dim=0) + 1e-4  # the batch's second moment
        divergence = gaussian_divergence(mean, log_variance, prior_mean, prior_variance)
        reconstruction = nn.functional.mse_loss(self.decode(latent), history.detach())
        return latent, divergence + reconstruction


def gaussian_divergence(
    mean: Tensor, log_variance: Tensor, prior_mean: Tensor, prior_variance: Tensor
) -> Tensor:
    """KL(posterior, prior), as a mean over the batch and the dimensions."""
    # KL(N(m, v), N(m0, v0)) = (log v0 - log v + (v + (m - m0)²) / v0 - 1) / 2
    spread = (log_variance.exp() + (mean - prior_mean).square()) / prior_variance
    return (prior_variance.log() - log_variance + spread - 1).mean() / 2


class Cidm(InnerProductNetwork):
    """Without any addition it is a plain sequence model, which never sees the trigger."""

    def __init__(self, vocabulary: ItemVocabulary, additions: Collection[str] = ADDITIONS) -> None:
        super().__init__(vocabulary)
        self.additions = additions
        self.embed = ItemEmbedding(vocabulary, WIDTH)
        self.embed_moment = nn.Embedding(MOMENTS, WIDTH)
        nn.init.zeros_(self.embed_moment.weight)
        self.lstm = TriggerGatedLstm(WIDTH, gated="trigger gate" in additions)
        self.ask_short = nn.Linear(WIDTH, WIDTH)
        self.ask_long = nn.Linear(WIDTH, WIDTH)
        self.vae = TriggerCentredVae(WIDTH) if "VAE" in additions else None

        # These counts are the lengths of `sources` and `parts` in `request_vectors`.
        source_count = 3 if "trigger layer" in additions else 2
        part_count = 4 if "category histories" in additions else 2
        if self.vae is not None:
            part_count += 1
        self.fuse = nn.Linear((source_count + 1) * WIDTH, source_count * WIDTH)
        self.output = nn.Linear(part_count * WIDTH, WIDTH)
        self.dropout = nn.Dropout(0.2)

    def item_vectors(self, slots: Tensor) -> Tensor:
        return self.embed(slots)

    def request_vectors(self, requests: Requests) -> tuple[Tensor, Tensor]:
        history_slots = requests["history"]  # [batch, visits]
        trigger_slots = requests["trigger"]  # [batch]
        present = history_slots > 0
        moment = self.embed_moment(requests["moment"])  # [batch, WIDTH]
        history = self.embed(history_slots)  # [batch, visits, WIDTH]
        trigger = self.dropout(self.embed(trigger_slots))  # [batch, WIDTH]

        # Short-term interest attends over the LSTM's states, and long-term over every visit.
        latest_present = present[:, -SHORT_TERM_VISITS:]
        states = self.lstm(history[:, -SHORT_TERM_VISITS:], latest_present, trigger)
        history_mean = masked_mean(history, present)  # [batch, WIDTH]
        by_trigger = "trigger attention" in self.additions
        short_query = self.ask_short(trigger if by_trigger else states[:, -1])
        short_term = _attend(short_query, states, latest_present)
        long_query = self.ask_long(trigger if by_trigger else history_mean) + moment
        long_term = history_mean + _attend(long_query, history, present)

        # fused = Σ 2·sigmoid(gate)·source, where each gate reads every source and the moment.
        sources = [short_term, self.dropout(long_term)]
        if "trigger layer" in self.additions:
            sources.append(trigger)
        gates = self.fuse(torch.cat([*sources, moment], dim=1)).sigmoid().chunk(len(sources), dim=1)
        gated = [gate * source for gate, source in zip(gates, sources, strict=True)]
        fused = 2 * torch.stack(gated).sum(dim=0)  # [batch, WIDTH]

        parts = [fused, moment]
        if "category histories" in self.additions:
            for category_of in (self.embed.leaf, self.embed.top):
                same_category = category_of[history_slots] == category_of[trigger_slots, None]
                parts.append(masked_mean(history, present & same_category))
        vae_loss = torch.zeros(())
        if self.vae is not None:
            latent, vae_loss = self.vae(history_mean, trigger)
            parts.append(latent)
        residual = self.output(self.dropout(torch.cat(parts, dim=1)))
        return fused + residual, VAE_WEIGHT * vae_loss


def _attend(query: Tensor, values: Tensor, present: Tensor) -> Tensor:
    """Dot-product attention of a [batch, width] query over [batch, length, width] values."""
    logits = (values @ query[..., None])[..., 0]  # [batch, length]
    weights = logits.masked_fill(~present, MASKED_LOGIT).softmax(dim=1)
    weights = weights * present  # an empty history gives zeros
    return (weights[:, None] @ values)[:, 0]
