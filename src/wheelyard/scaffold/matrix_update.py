"""`init --from --update`: adds to an existing matrix what a derived one has more, and keeps its comments."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.util import load_yaml_guess_indent

from wheelyard.config.matrix import read_matrix
from wheelyard.config.recipe_book import RecipeBook
from wheelyard.config.yaml_files import YamlFile
from wheelyard.model.axes import AXIS_PARSERS, LATEST, NO_TORCH, fits, parse_choice, parse_package
from wheelyard.model.errors import InputError
from wheelyard.scaffold.derived_matrix import DerivedMatrix
from wheelyard.system.files import written_aside


def update_matrix(path: Path, derived: DerivedMatrix) -> list[str]:
    """Returns a line for each change. The file is left as it was unless the result is a valid matrix."""
    stated: Any = YamlFile.read(path).data  # here 3.10 is still text
    if not isinstance(stated, dict) or stated.get("packages"):  # `init` may have written it with no package yet
        read_matrix(path)
    text = path.read_text(encoding="utf-8-sig")
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    document, indent, dash_offset = load_yaml_guess_indent(text, yaml=yaml)
    if dash_offset is not None:
        yaml.indent(sequence=indent, offset=dash_offset)
    before = _dumped(document, yaml)
    packages = document["packages"] = document.get("packages") or CommentedMap()
    lines = [*_add_axes(document, stated, derived), *_add_packages(packages, stated.get("packages") or {}, derived)]
    if (after := _dumped(document, yaml)) == before:
        return [*lines, f"Nothing was added to {path}"]
    with written_aside(path.resolve()) as partial:
        partial.write_text(after, encoding="utf-8")
        partial.chmod(path.stat().st_mode)
        try:
            read_matrix(partial)
        except InputError as error:
            problem = error.problems[0].partition(": ")[2]
            raise InputError(f"{path} was not changed, as it would be invalid: {problem}") from None
    return [*lines, f"Updated {path}. Next: `wheelyard plan`."]


def _dumped(document: CommentedMap, yaml: YAML) -> str:
    yaml.dump(document, stream := io.StringIO())
    return stream.getvalue()


def _add_axes(document: CommentedMap, stated: Mapping[str, Any], derived: DerivedMatrix) -> Iterator[str]:
    """An axis that the matrix leaves out has a default, which naming one value would replace."""
    for key, wanted in derived.axes.items():
        if isinstance(wanted, list) and stated.get(key):
            yield from (f"Added {key} {value}" for value in _add_values(document, key, stated[key], wanted, key))
        elif isinstance(wanted, list) and key != "cuda":
            yield f"The matrix names no `{key}`; check that it builds for {', '.join(wanted)}"
        elif isinstance(wanted, dict):
            for name in wanted.keys() - (stated.get(key) or {}).keys():
                if key == "environments":
                    document[key] = document.get(key) or {}
                    document[key][name] = wanted[name]
                    yield f"Added the environment {name}"
                else:
                    yield f"The requirements name an index of their own; set it as `{key}: {{{name}: URL}}`"


def _add_packages(packages: CommentedMap, stated: Mapping[str, Any], derived: DerivedMatrix) -> Iterator[str]:
    book = RecipeBook()
    spellings = {book.package_named(parse_package(spelling)): spelling for spelling in stated}
    for name, keys in derived.packages.items():
        versions = keys["versions"]
        if name not in spellings:
            packages[name] = {**keys, "versions": _in_one_line(versions)}
            yield f"Added {name} {', '.join(versions)}"
            continue
        entry, own = packages[spellings[name]], stated[spellings[name]]
        source, own_source = keys.get("source") or {}, own.get("source") or {}
        in_the_file = f"the file has {', '.join(versions)}, from {' '.join(source.values()) or 'the index'}"
        if entry.anchor.value or entry.merge:
            yield f"{name} shares its keys by an anchor, so edit it by hand: {in_the_file}"
        elif source | {"ref": ""} != own_source | {"ref": ""} or "{version}" in own_source.get("ref", ""):
            yield f"{name} has another `source` in the matrix, so edit it by hand: {in_the_file}"
        elif not source:
            added = _add_values(entry, "versions", own["versions"], versions, "version")
            yield from (f"Added {name} {version}" for version in added)
        elif source != own_source or own["versions"] not in (versions, *versions):
            # A folder or a ref holds one version. Beside it, the old one would be built from the new code.
            entry["versions"] = _in_one_line(versions)
            entry["source"].update(source)
            yield f"Changed {name}, as {in_the_file}"


def _add_values(
    mapping: CommentedMap, key: str, stated: str | Sequence[str], wanted: Sequence[str], axis: str
) -> list[str]:
    """Adds the values that none of the stated ones, or their ranges, stand for. Returns those that it added."""
    texts = [stated] if isinstance(stated, str) else stated
    choices = [text if text in {LATEST, NO_TORCH} else parse_choice(text, AXIS_PARSERS[axis]) for text in texts]
    missing = [value for value in wanted if not any(_stands_for(choice, value) for choice in choices)]
    if missing:  # a new list, as an anchor may share the old one with other keys
        old = mapping[key]
        if isinstance(old, CommentedSeq) and not old.anchor.value:
            old.extend(missing)
        else:
            mapping[key] = _in_one_line([*(old if isinstance(old, list) else [old]), *missing])
    return missing


def _stands_for(choice: str, value: str) -> bool:
    return choice == value if LATEST in {choice, value} else fits(value, choice)


def _in_one_line(values: Sequence[object]) -> CommentedSeq:
    sequence = CommentedSeq(values)
    sequence.fa.set_flow_style()
    return sequence
