"""Metrics, peers, benchmarks and their reports."""
