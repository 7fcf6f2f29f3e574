"""The references name everything, and the examples are true."""

import json
import re
from pathlib import Path
from textwrap import dedent

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML
from support.commands import REPOSITORY, git_repository, wheelyard, write_files

from wheelyard.cli import wheelyard as command_group
from wheelyard.config.keys import MatrixFile, PackageKeys, RecipeFile
from wheelyard.wheels.checks import CONTENT_CHECKS
from wheelyard.wheels.imports import IMPORT_CHECKS

PAGES = {path.name: path for path in [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]}


def first_column(page):
    rows = re.findall(r"^\| (.*?) \|", PAGES[page].read_text(), re.MULTILINE)
    return {name for row in rows for name in re.findall(r"`([\w-]+)", row)}


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("recipes.md", RecipeFile.names()),
        ("matrix.md", {*MatrixFile.names(), *PackageKeys.names()} - set(RecipeFile.names())),
        ("commands.md", command_group.commands),
        ("building.md", [*CONTENT_CHECKS, *IMPORT_CHECKS]),
    ],
)
def test_a_reference_has_a_row_for_everything(page, names):
    assert set(names) - first_column(page) == set()


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [
        pytest.param(dedent(text), id=name)
        for name, path in PAGES.items()
        for text in pattern.findall(path.read_text())
    ]


def schema_errors(matrix):
    """As an editor would see it, with YAML's own numbers."""
    schema = json.loads((REPOSITORY / "matrix.schema.json").read_bytes())
    return [error.message for error in Draft202012Validator(schema).iter_errors(YAML(typ="safe").load(matrix))]


@pytest.mark.parametrize("example", blocks("yaml"))
def test_each_example_is_a_matrix_or_recipe_that_plans(example):
    git_repository("scale", {"setup.py": ""})
    write_files(".", {"recipes/demo/stop-after-forced-build.patch": ""})
    if "packages:" not in example:
        write_files(".", {"recipes/demo/recipe.yaml": example})
        example = "{torch: 2.11, python: 3.12, packages: {demo: {versions: 1.0}}}"
    Path("matrix.yaml").write_text(example)
    assert wheelyard("plan", "--store=here", "--json").ok().json["cells"]
    assert schema_errors(example) == []


@pytest.mark.parametrize("example", blocks("sh"))
def test_each_example_uses_only_commands_and_options_that_exist(example):
    for name, rest in re.findall(r"^wheelyard ([\w-]+)(.*)", example.replace("\\\n", ""), re.MULTILINE):
        known = {option for parameter in command_group.commands[name].params for option in parameter.opts}
        assert set(re.findall(r" (--[\w-]+)", rest.partition("#")[0])) <= known


def test_the_reference_names_every_option():
    text = "".join(path.read_text() for path in PAGES.values())
    options = {
        one for command in command_group.commands.values() for parameter in command.params for one in parameter.opts
    }
    assert [option for option in sorted(options) if option.startswith("--") and option not in text] == []


def test_the_schema_is_the_codes_own():
    assert (REPOSITORY / "matrix.schema.json").read_text() == wheelyard("schema").ok().stdout, "run `wheelyard schema`"


def test_the_schema_takes_our_matrices_and_finds_mistakes():
    wheelyard("init").ok()
    starter = Path("matrix.yaml").read_text()
    assert schema_errors(starter) == schema_errors((REPOSITORY / "matrix.yaml").read_text()) == []
    for old, new in [("python:", "pyton:"), ("versions:", "version:"), ("store: wheelhouse", "builder: docker")]:
        assert schema_errors(starter.replace(old, new))


def test_every_link_leads_to_a_page_and_heading():
    for page in PAGES.values():
        for target, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], (
                page.name,
                anchor,
            )


def test_the_table_of_recipes_is_the_recipes_own():
    assert wheelyard("recipes", "--markdown").ok().stdout in PAGES["verified.md"].read_text()
