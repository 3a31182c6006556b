"""Plumbing that knows nothing of recommending: compiling, caching, progress and hardware."""
