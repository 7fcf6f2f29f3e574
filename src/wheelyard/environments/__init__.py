"""Toolchains and Pythons from conda-forge, and virtual environments from uv."""
