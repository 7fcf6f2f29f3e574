"""Toolchains and Pythons from conda-forge, virtual environments from uv, and the environments that users have."""
