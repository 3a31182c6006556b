"""From a request to what the caller gets: the walk that it starts, ranked items, their paths and their reasons."""
