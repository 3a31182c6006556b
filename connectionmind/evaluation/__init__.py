"""Scoring, the audit of paths, baselines, benchmarks and their reports."""
