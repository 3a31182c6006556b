"""From a request to its result: the walk, the ranked items, their paths and their reasons."""
