"""Ranking for an item that is being viewed, or for a typed query."""
