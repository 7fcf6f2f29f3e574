"""Turns a job into checked wheels. Constraints no credential."""
