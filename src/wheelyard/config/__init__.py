"""Reads matrix.yaml and recipes into frozen values."""
