"""Writes the reference of commands and the reference of keys from the code. Run it with `scripts/nox -s docs`."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from wheelyard.cli import SECTIONS
from wheelyard.config import keys
from wheelyard.config.fields import Keys

FOLDER = Path(__file__).with_name("reference")
GENERATED = "<!-- Written by `scripts/nox -s docs`. Edit the descriptions in the code. -->"
# An option that this many commands have, with the same help, is explained once.
SHARED_FROM = 3
COMMANDS_INTRODUCTION = """\
`wheelyard COMMAND --help` prints the same text. [Output and variables](output.md) has the exit statuses, the JSON and
the environment variables."""
KEYS_INTRODUCTION = """\
[The matrix](matrix.md) and [Recipes](recipes.md) explain how these keys work together, and [Building](building.md)
explains what they do to a build."""
KEY_TABLES = [
    ("At the top of the matrix", keys.MatrixFile, [keys.Axes]),
    ("Axes and settings, at the top or for one package", keys.Axes, []),
    ("For one package", keys.PackageKeys, [keys.Axes, keys.RecipeFile]),
    ("In a recipe, or for one package", keys.RecipeFile, [keys.RecipeKeys]),
    ("In a recipe, in a rule, or for one package", keys.RecipeKeys, []),
    ("In a rule", keys.Rule, [keys.RecipeKeys]),
    ("Under `when` and `exclude`", keys.Condition, []),
    ("Under `exclude` only", keys.Exclusion, [keys.Condition]),
    ("Under `source`", keys.SourceKeys, []),
    ("Under `authors_wheels`", keys.AuthorsWheelsKeys, []),
    ("Under `before_import`", keys.BeforeImport, []),
    ("Under `shared_ptx`", keys.SharedPtxKeys, []),
    ("Under `mirrors`", keys.MirrorKeys, []),
    ("Under `container`", keys.ContainerKeys, []),
    ("Under each of `environments`", keys.EnvironmentKeys, []),
]

Row = tuple[str, str]


def pages() -> dict[Path, str]:
    return {
        FOLDER / "commands.md": "\n\n".join(["# Commands", GENERATED, COMMANDS_INTRODUCTION, *command_blocks()]) + "\n",
        FOLDER / "keys.md": "\n\n".join(["# Keys", GENERATED, KEYS_INTRODUCTION, *key_blocks()]) + "\n",
    }


def key_blocks() -> Iterator[str]:
    for title, mapping, listed_elsewhere in KEY_TABLES:
        yield f"## {title}"
        yield table("Key", key_rows(mapping, listed_elsewhere))


def key_rows(mapping: type[Keys], listed_elsewhere: Sequence[type[Keys]]) -> list[Row]:
    left_out = {name for other in listed_elsewhere for name in other.model_fields}
    fields = {name: field for name, field in mapping.model_fields.items() if name not in left_out}
    return [(field.alias or name, field.description) for name, field in fields.items()]


def command_blocks() -> Iterator[str]:
    commands = [command for section in SECTIONS.values() for command in section]
    all_rows = [row for command in commands for row in option_rows(command)]
    shared = [row for row in dict.fromkeys(all_rows) if all_rows.count(row) >= SHARED_FROM]
    for title, section in SECTIONS.items():
        yield f"## {title}"
        for command in section:
            yield from blocks_of(command, shared)
    yield "## Shared options"
    yield table("Option", shared)


def blocks_of(command: click.Command, shared: Sequence[Row]) -> Iterator[str]:
    yield f"### `{command.name}`"
    yield f"    wheelyard {command.name} {' '.join(command.collect_usage_pieces(click.Context(command)))}"
    yield inspect.cleandoc(command.help)
    if isinstance(command, click.Group):
        yield table("Step", [(name, step.get_short_help_str(200)) for name, step in command.commands.items()])
    rows = option_rows(command)
    if own := [row for row in rows if row not in shared]:
        yield table("Option", own)
    if names := [f"`{usage.split()[0]}`" for usage, meaning in rows if (usage, meaning) in shared]:
        yield f"[Shared options](#shared-options): {', '.join(names)}."


def option_rows(command: click.Command) -> list[Row]:
    records = (parameter.get_help_record(click.Context(command)) for parameter in command.params)
    return [record for record in records if record]


def table(heading: str, rows: Iterable[Row]) -> str:
    lines = [f"| {heading} | Meaning |", "|---|---|"]
    for name, meaning in rows:
        cells = (text.replace("|", r"\|") for text in (f"`{name}`", " ".join(meaning.split())))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
