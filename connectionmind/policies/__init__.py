"""What chooses a walk's expansions: the protocol, a fixed rule, and language models trained by SFT and GRPO."""

from connectionmind.policies.protocol import AnyPolicy, Policy, Rule, play

__all__ = ["AnyPolicy", "Policy", "Rule", "play"]
