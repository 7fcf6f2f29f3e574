"""The references name everything, and the examples are true."""

import json
import re
import runpy
import shlex
from pathlib import Path
from textwrap import dedent

import click
import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML
from support.commands import REPOSITORY, git_repository, wheelyard, write_files

from wheelyard.cli import wheelyard as command_group
from wheelyard.config import keys
from wheelyard.config.fields import Keys
from wheelyard.wheels.checks import CONTENT_CHECKS
from wheelyard.wheels.imports import IMPORT_CHECKS

PAGES = {
    str(path.relative_to(REPOSITORY)): path.read_text()
    for path in sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
}
COMMANDS = command_group.commands | {f"ci {name}": step for name, step in command_group.commands["ci"].commands.items()}
OPTIONS = {name: {word for option in command.params for word in option.opts} for name, command in COMMANDS.items()}


def first_column(page):
    rows = re.findall(r"^\| (.*?) \|", PAGES[page], re.MULTILINE)
    return {name for row in rows for name in re.findall(r"`([\w-]+)", row)}


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [(page, dedent(block)) for page, text in PAGES.items() for block in pattern.findall(text)]


def command_lines():
    """From the shell examples, and from code spans in the text."""
    lines = [line for _, block in blocks("sh") for line in block.splitlines()]
    lines += [span for text in PAGES.values() for span in re.findall(r"`([^`\n]+)`", text)]
    return sorted({line for line in lines if re.match(r"wheelyard [a-z]", line)})


def schema_errors(matrix):
    """As an editor would see it, with YAML's own numbers."""
    schema = json.loads((REPOSITORY / "matrix.schema.json").read_bytes())
    return [error.message for error in Draft202012Validator(schema).iter_errors(YAML(typ="safe").load(matrix))]


def test_the_generated_files_are_the_codes_own():
    generated = runpy.run_path(str(REPOSITORY / "docs/generate_reference.py"))["pages"]()
    generated[REPOSITORY / "matrix.schema.json"] = wheelyard("schema").ok().stdout
    outdated = [path.name for path, text in generated.items() if path.read_text() != text]
    assert outdated == [], "run `scripts/nox -s docs`"


def test_the_reference_has_a_row_for_every_key_and_check():
    mappings = [value for value in vars(keys).values() if isinstance(value, type) and issubclass(value, Keys)]
    names = {name for mapping in mappings if mapping is not keys.RunnerKeys for name in mapping.names()}
    assert "versions" in names
    assert names - first_column("docs/reference/keys.md") == set()
    assert {*CONTENT_CHECKS, *IMPORT_CHECKS} - first_column("docs/reference/building.md") == set()


def test_every_option_has_help():
    for name, command in COMMANDS.items():
        for option in command.params:
            assert isinstance(option, click.Argument) or option.help, f"{name} has no help for {option.name}"


@pytest.mark.parametrize(("page", "example"), blocks("yaml"), ids=lambda text: text[:40])
def test_each_example_is_a_matrix_or_recipe_that_plans(page, example):
    git_repository("scale", {"setup.py": ""})
    write_files(".", {"recipes/demo/stop-after-forced-build.patch": ""})
    if "packages:" not in example:
        write_files(".", {"recipes/demo/recipe.yaml": example})
        example = "{torch: 2.11, python: 3.12, packages: {demo: {versions: 1.0}}}"
    Path("matrix.yaml").write_text(example)
    assert wheelyard("plan", "--store=here", "--json").ok().json["cells"]
    assert schema_errors(example) == []


@pytest.mark.parametrize("line", command_lines())
def test_each_command_line_has_a_command_and_options_that_exist(line):
    _, command, *words = shlex.split(line, comments=True)
    assert {word.partition("=")[0] for word in words if word.startswith("-")} <= OPTIONS[command]


def test_the_schema_takes_our_matrices_and_finds_mistakes():
    wheelyard("init").ok()
    starter = Path("matrix.yaml").read_text()
    assert schema_errors(starter) == schema_errors((REPOSITORY / "matrix.yaml").read_text()) == []
    for old, new in [("python:", "pyton:"), ("versions:", "version:"), ("store: wheelhouse", "builder: docker")]:
        assert schema_errors(starter.replace(old, new))


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_page_and_heading(page):
    broken = []
    for target, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", PAGES[page]):
        path = (REPOSITORY / page).parent / target if target else REPOSITORY / page
        if not path.exists() or (anchor and anchor not in anchors_in(path)):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def anchors_in(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_page_that_the_code_names_exists():
    files = [REPOSITORY / "noxfile.py", REPOSITORY / "matrix.yaml", *REPOSITORY.glob("recipes/*/recipe.yaml")]
    files += [*REPOSITORY.glob("src/**/*.py"), *REPOSITORY.glob("src/**/*.toml")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert "docs/security.md" in named
    assert named - PAGES.keys() == set()


def test_every_file_that_the_architecture_page_names_exists():
    paths = re.findall(r"`(\w+/[\w/.-]+\.(?:py|toml|json))`", PAGES["docs/architecture.md"])
    assert "model/channels.py" in paths
    roots = [REPOSITORY, REPOSITORY / "src/wheelyard"]
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_the_table_of_recipes_is_the_recipes_own():
    assert wheelyard("recipes", "--markdown").ok().stdout in PAGES["docs/verified.md"]
