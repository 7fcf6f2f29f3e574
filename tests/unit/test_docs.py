"""The references name everything, and the examples are true."""

import re
from pathlib import Path

import pytest
from support.commands import REPOSITORY, wheelyard

from wheelyard.cli import wheelyard as command_group
from wheelyard.config.schema import MatrixFile, PackageKeys, RecipeFile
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


@pytest.mark.parametrize("page", ["matrix.md", "recipes.md"])
def test_the_example_matrix_plans(page):
    Path("matrix.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGES[page].read_text(), re.DOTALL)[1])
    assert wheelyard("plan", "--store=here", "--json").ok().json["cells"]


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
