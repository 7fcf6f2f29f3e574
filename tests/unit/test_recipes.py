from pathlib import Path

import pytest
from packaging.version import Version
from support.commands import wheelyard, write_files
from support.wheels import CELL

from wheelyard.config.matrix import read_matrix
from wheelyard.config.recipe_book import RecipeBook
from wheelyard.model.wheel_names import WheelIdentity

MATRIX = "torch: 2.11\npython: 3.12\npackages:\n  %s\n"


def cell(version, torch, cuda, python="3.12"):
    return {"version": version, "torch": torch, "cuda": cuda, "python": python, "arch": "x86_64"}


@pytest.mark.parametrize(
    ("version", "torch", "cuda", "reason"),
    [
        ("1.13.0", "2.6", "12.4", None),
        ("2.8.0", "2.8", "12.8", None),
        ("2.12.0", "2.8", "12.8", None),
        ("2.12.0", "2.11", "13.0", None),
        ("2.21.0", "2.15", "13.2", None),
        ("2.8.0", "2.11", "13.0", "CUDA 13 core only from"),
        ("2.13.0", "2.14", "13.0", "cuBLAS 13.1"),
        ("2.21.0", "2.11", "13.0", "cuBLAS 13.1"),
        ("2.21.0", "2.11", "12.8", "NCCL"),
        ("2.21.0", "2.16", "13.2", "ProcessGroupNCCL"),
    ],
)
def test_transformer_engine_knows_which_torch_it_fits(version, torch, cuda, reason):
    found = RecipeBook().rules_for("transformer-engine").skip_reason(cell(version, torch, cuda))
    assert reason in found if reason else found is None


@pytest.mark.parametrize(
    ("package", "last_for_it", "first_without"),
    [
        ("flash-attn", "2.7.0.post2", "2.7.1.post4"),
        ("causal-conv1d", "1.4.0", "1.5.0.post5"),
        ("mamba-ssm", "2.2.2", "2.2.3.post2"),
    ],
)
def test_python_3_8_is_skipped_only_for_the_versions_that_dropped_it(package, last_for_it, first_without):
    rules = RecipeBook().rules_for(package)
    assert rules.skip_reason(cell(last_for_it, "2.4", "12.1", python="3.8")) is None
    assert "Python 3.9" in rules.skip_reason(cell(first_without, "2.4", "12.1", python="3.8"))


@pytest.mark.parametrize(
    ("version", "torch", "cuda", "is_held"),
    [("2.2.6.post3", "2.8", "12.8", True), ("2.3.0", "2.8", "12.8", False), ("2.3.0", "2.5", "12.4", True)],
)
def test_mamba_is_held_to_transformers_4_where_5_breaks_its_import(version, torch, cuda, is_held):
    recipe = RecipeBook().rules_for("mamba-ssm").recipe_for(cell(version, torch, cuda))
    assert recipe.overrides == ({"transformers": "transformers<5"} if is_held else {})


@pytest.mark.parametrize(("version", "has_mamba2"), [("1.2.2", False), ("2.0.0", True)])
def test_mamba2_is_imported_only_from_the_versions_that_have_it(version, has_mamba2):
    imports = RecipeBook().rules_for("mamba-ssm").recipe_for(cell(version, "2.4", "12.1")).usage.imports
    assert "mamba_ssm.ops.selective_scan_interface" in imports
    assert ("mamba_ssm.modules.mamba2" in imports) == has_mamba2


@pytest.mark.parametrize(
    ("version", "torch", "cuda", "requires"),
    [("0.19.7", "2.15", "13.2", ("nvidia-curand",)), ("0.19.8", "2.15", "13.2", ()), ("0.19.7", "2.14", "13.0", ())],
)
def test_deepspeed_requires_curand_where_it_links_it_and_torch_lacks_it(version, torch, cuda, requires):
    assert RecipeBook().rules_for("deepspeed").recipe_for(cell(version, torch, cuda)).requires == requires


@pytest.mark.parametrize(("version", "count"), [("2.7.0", 0), ("2.8.0", 1), ("2.9.0", 1), ("2.10.0", 0)])
def test_a_patch_holds_for_its_range_of_versions(version, count):
    assert len(RecipeBook().rules_for("transformer-engine").recipe_for(cell(version, "2.8", "12.8")).patches) == count


@pytest.mark.parametrize("package", ["flash-attn", "transformer-engine"])
def test_versions_that_transformer_engine_compares_stay_bare_through_rebuilds(package):
    recipe = RecipeBook().rules_for(package).recipe_for(cell("2.8.3", "2.11", "13.0"))
    identity = WheelIdentity.of(recipe.distribution, "2.8.3", CELL.channel, 3, recipe.label)
    assert Version(identity.version) <= Version("2.8.3")
    assert identity.build_tag == "3_cu130torch2.11"


def test_every_recipe_has_a_smoke_test_that_compiles():
    book = RecipeBook()
    assert len(book.recipes) >= 4
    for package, file in book.recipes.items():
        if not file.source:  # we do not test a vendor's own wheels
            compile(book.rules_for(package).recipe_for(cell("2.0", "2.11", "13.0")).smoke, package, "exec")


def test_own_recipes_add_to_ours_and_replace_them(tmp_path):
    write_files(
        tmp_path,
        {
            "matrix.yaml": MATRIX % "flash-attn: {versions: 1}\n  mine: {versions: 1, env: {B: matrix}, requires: b}",
            "recipes/flash-attn/recipe.yaml": "env: {OWN: 1}",
            "recipes/Mine/recipe.yaml": "env: {A: base, B: base}\nrequires: a\n"
            "rules: [{when: {torch: 2.11}, unity: 2}]",
            "recipes/Mine/smoke.py": "print()",
        },
    )
    flash, mine = (package.rules.recipe_for(CELL.axes) for package in read_matrix(Path("matrix.yaml")).packages)
    assert flash.env == {"OWN": "1"}
    assert (mine.env, mine.requires, mine.unity, mine.smoke) == ({"A": "base", "B": "matrix"}, ("a", "b"), 2, "print()")


def test_the_matrix_can_lift_a_skip(tmp_path):
    write_files(tmp_path, {"matrix.yaml": MATRIX % "transformer-engine: {versions: 2.21.0, skip: false}"})
    assert wheelyard("plan", "--json").ok().json["skipped"] == []


def test_a_mistake_in_a_recipe_names_its_file_and_line(tmp_path):
    recipe = "label: maybe\nrules:\n  - when: {python: 3.12}\n    unity: true\npatches: gone.patch\n"
    write_files(tmp_path, {"matrix.yaml": MATRIX % "mine: {versions: 1}", "recipes/mine/recipe.yaml": recipe})
    ran = wheelyard("plan")
    assert ran.status == 2
    for expected in (
        "recipe.yaml:1: label: expected true or false",
        "recipe.yaml:3: rules: a rule about",
        "recipe.yaml:5",
    ):
        assert expected in ran.stderr
