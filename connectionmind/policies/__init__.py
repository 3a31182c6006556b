"""What chooses a walk's expansions: the protocol, a fixed rule, and language models trained by SFT and GRPO."""

from connectionmind.policies.protocol import Policy, Rule, play

__all__ = ["Policy", "Rule", "play"]
