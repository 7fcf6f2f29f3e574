"""Turns a job into checked wheels. Needs no credential."""
