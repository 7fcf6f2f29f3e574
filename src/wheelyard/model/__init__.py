"""Frozen values that every other part shares."""
