"""Plans: sequences of tool calls, written by a language model that reasons in latent tokens."""
