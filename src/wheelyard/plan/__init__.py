"""Compares the matrix with the store, to find which cells are published, which are missing and which cannot exist."""
