"""The language model that walks a scene: its episode, prompts, rewards, back ends and training."""
