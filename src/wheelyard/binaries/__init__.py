"""Reads compiled code without running it."""
