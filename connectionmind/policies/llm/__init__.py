"""A pretrained language model as the policy: its prompt, and the back ends that run it."""
