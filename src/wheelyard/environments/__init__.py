"""Toolchains and Pythons from conda-forge, and virtual environments with torch from uv."""
