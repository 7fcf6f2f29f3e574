"""Reads, repairs, relabels and checks wheels."""
