"""Renders pages. Each is a function of the records and nothing else."""
