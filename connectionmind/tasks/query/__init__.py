"""Ranking for a typed query, and the item vectors that it shares with the graph."""
