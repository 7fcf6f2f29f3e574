"""Reads the output of a failed build."""
