"""The default policy: a causal language model whose words are the graph's nodes."""
