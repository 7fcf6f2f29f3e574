"""Frozen values that every other part shares."""

SCHEMA = 1  # of every JSON document that we write
