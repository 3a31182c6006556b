"""Plumbing that knows nothing of recommending: compiling, caching, progress, hardware and the like."""
