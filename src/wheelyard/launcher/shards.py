"""A shard compiles its slice of the sources into the cache, and only pretends to make the rest."""

from pathlib import Path

from .arguments import Command
from .objects import dependency_file
from .settings import Settings


def is_in_slice(label: str, settings: Settings) -> bool:
    """Files are dealt out in turn, in name order: neighbours cost much the same."""
    assert settings.shard
    number, count = settings.shard
    fellows = [name for name in settings.original_files() if Path(name).suffix == Path(label).suffix]
    # Any other file is generated, or is setup.py trying a flag. It needs a true answer in every shard.
    return label not in fellows or fellows.index(label) % count == number - 1


def pretend(command: Command, content: bytes = b"") -> None:
    """Leave the files that the build tool expects. Nothing that is written here passes through the cache."""
    output = command.output or "a.out"
    Path(output).write_bytes(content)
    if depfile := dependency_file(command):
        Path(depfile).write_text(f"{output}:\n".replace(" ", "\\ "))
