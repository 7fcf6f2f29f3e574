"""Whole errands, each of which takes several parts."""
