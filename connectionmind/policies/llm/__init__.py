"""A language model that writes its actions: the prompt, the agent's loop, and the back ends."""
