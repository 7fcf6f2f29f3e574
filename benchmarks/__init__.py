"""Benchmarks, each beside its baseline in the same run. docs/benchmarks.md has the results."""
