"""The small graph network that imitates a policy."""
