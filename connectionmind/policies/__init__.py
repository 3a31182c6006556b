"""What chooses the lists that a walk reads: a fixed rule, or a model trained by SFT and GRPO."""

from connectionmind.policies.protocol import AnyPolicy, Policy, Rule, play

__all__ = ["AnyPolicy", "Policy", "Rule", "play"]
