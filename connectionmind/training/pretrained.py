"""A pretrained language model, made ready to be trained as the policy."""

from connectionmind.errors import OptionError
from connectionmind.policies import AnyPolicy
from connectionmind.policies.language_models import with_lora
from connectionmind.policies.llm.pretrained import PretrainedPolicy
from connectionmind.policies.llm.rollouts import check_rollouts
from connectionmind.training.settings import Settings, is_pretrained


def load_pretrained(
    named: str | AnyPolicy, settings: Settings, seed: int
) -> PretrainedPolicy | None:
    """The model with a new LoRA adapter, or None if `named` is no model's id or folder."""
    if not isinstance(named, str) or not is_pretrained(named):
        if settings.vllm_rollouts:
            raise OptionError("vllm_rollouts needs a pretrained policy; name one with --policy")
        return None
    if settings.vllm_rollouts and settings.grpo_steps:
        check_rollouts(settings.lora_rank)
    policy = PretrainedPolicy(named, settings.titles, settings.last_turn)
    policy.model = with_lora(policy.model, settings.lora_rank, seed)
    return policy
