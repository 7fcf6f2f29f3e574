"""Spreads a plan over CI jobs: nox sessions, stages and summaries."""

from pathlib import Path

__all__ = ["add_sessions"]


def add_sessions(matrix: str | Path = "matrix.yaml") -> None:
    """For a noxfile: adds a session for each of the matrix's jobs, and one for each of the main commands."""
    from wheelyard.ci.sessions import register  # slow to import

    register(Path(matrix))
