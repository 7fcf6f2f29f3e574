"""`plan` offers only the cells whose requirements have wheels."""

from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import wheelyard, write_files
from support.servers import FakeIndex
from support.wheels import add_failure, sdist_bytes, write_wheel

from wheelyard.plan.plan_file import read_plan

pytestmark = pytest.mark.usefixtures("own_cache")
ON_X86, ON_ARM = "manylinux_2_28_x86_64", "manylinux_2_28_aarch64"


def add_sdist(index, version, requires=(), name="demo", files=None):
    info = "".join(["Metadata-Version: 2.1\n", *(f"Requires-Dist: {text}\n" for text in requires)])
    setup = f"setup(install_requires={list(requires)}, ext_modules=[CUDAExtension('ops', ['ops.cu'])])"
    contents = {"setup.py": setup, "PKG-INFO": info} | (files or {})
    index.add(f"{name}-{version}.tar.gz", sdist_bytes(f"{name}-{version}", contents))


def add_wheel(index, filename, requires=()):
    index.add(filename, write_wheel("wheels", filename, requires=requires).read_bytes())


@pytest.fixture
def plan(index):
    add_wheel(index, "torch-2.11.0-py3-none-any.whl")

    def plan(*options, versions="latest", axes=None, **keys):
        write_matrix(Path(), {"demo": {"versions": versions, **keys}}, mirrors={"pypi": index.url}, **(axes or {}))
        return wheelyard("plan", "--json", *options).ok().json

    return plan


def offered(planned, *axes):
    return [" ".join(cell[axis] for axis in axes) for cell in planned["cells"]]


@pytest.mark.parametrize("versions", ["1.0", "latest"])
def test_a_cell_is_skipped_until_its_python_and_cpu_have_the_wheels(index, plan, versions):
    add_sdist(index, "1.0", ["core"])
    add_wheel(index, f"core-1.0-cp312-cp312-{ON_X86}.whl")
    add_wheel(index, f"core-1.0-cp313-cp313-{ON_ARM}.whl")
    axes = {"python": ["3.12", "3.13"], "arch": ["x86_64", "aarch64"]}
    before = plan(versions=versions, axes=axes)
    assert offered(before, "python", "arch") == ["3.12 x86_64", "3.13 aarch64"]
    assert ["its requirements have no wheels that fit: " in skip["reason"] for skip in before["skipped"]] == [True] * 2
    assert all("core" in skip["reason"] for skip in before["skipped"])

    add_wheel(index, f"core-1.0-cp313-cp313-{ON_X86}.whl")
    assert [(skip["python"], skip["arch"]) for skip in plan(versions=versions, axes=axes)["skipped"]] == [
        ("3.12", "aarch64")
    ]


def test_a_requirement_that_needs_another_torch_is_found(index, plan):
    add_sdist(index, "1.0", ["helper"])
    add_wheel(index, "helper-1.0-py3-none-any.whl", ["torch>=2.12"])
    (skipped,) = plan()["skipped"]
    assert "helper depend on torch>=2.12" in skipped["reason"]


@pytest.mark.parametrize(
    "keys", [{"overrides": {"core": "drop"}}, {"overrides": {"core": "<2"}}, {"pure_sdists": ["core"]}]
)
def test_the_keys_that_the_reason_names_bring_the_cell_back(index, plan, keys):
    add_sdist(index, "1.0", ["core>=2"])
    add_wheel(index, "core-1.0-py3-none-any.whl")
    assert (offered(plan(), "version"), offered(plan(**keys), "version")) == ([], ["1.0"])


def test_build_requirements_and_computed_ones_count_too(index, plan):
    add_sdist(index, "1.0")
    add_sdist(index, "2.0", files={"pyproject.toml": '[build-system]\nrequires = ["generator"]'})
    add_wheel(index, "core-0.9-py3-none-any.whl")
    assert "its build requirements have no wheels" in plan(versions="2.0")["skipped"][0]["reason"]
    assert "core==1.0" in plan(versions="1.0", computed_requires=["core=={version}"])["skipped"][0]["reason"]


@pytest.mark.parametrize(
    ("statement", "module"),
    [
        ("from tools.needs import needs", "tools/needs.py"),
        ("from tools import other, needs", "tools/needs.py"),
        ("import needs", "needs/__init__.py"),
    ],
)
def test_a_requirement_counts_that_setup_py_takes_from_a_module_of_its_own(index, plan, statement, module):
    setup = f"{statement}\nsetup(install_requires=needs.all + [f'local=={{found()}}'], ext_modules=[ops])"
    files = {"setup.py": setup, module: "all = ['core >= 2']"}
    add_sdist(index, "1.0", ["core>=2", "local==7"], files=files)
    add_wheel(index, "core-1.0-py3-none-any.whl")
    assert "only core==1.0 is available" in plan(versions="1.0")["skipped"][0]["reason"]
    add_wheel(index, "core-2.0-py3-none-any.whl")
    assert offered(plan(versions="1.0"), "version") == ["1.0"]


def test_latest_steps_back_only_where_it_must_and_no_selector_moves_it(index, plan):
    for version in ("1.0", "2.0"):
        add_sdist(index, version, [f"core=={version}"])
        add_wheel(index, f"core-{version}-py3-none-{ON_X86}.whl")
    add_wheel(index, f"core-1.0-py3-none-{ON_ARM}.whl")
    axes = {"arch": ["x86_64", "aarch64"]}
    planned = plan(axes=axes)
    assert offered(planned, "version", "arch") == ["2.0 x86_64", "1.0 aarch64"]
    note = planned["notes"][0]
    assert note.startswith("`latest` steps back past demo 2.0 in cu130/torch2.11 on aarch64, as its requirements")
    assert offered(plan("--version=1.0", axes=axes), "arch") == ["aarch64"]


def test_latest_steps_back_past_releases_for_a_later_torch(index, plan):
    for version, torch in [("1.0", "torch>=2.9"), ("2.0", "torch>=2.12"), ("3.0", "torch>=2.12")]:
        add_sdist(index, version, [torch])
    assert offered(plan(), "version") == ["1.0"]


def test_latest_steps_back_past_a_failure_until_it_is_tried_again(index, plan):
    add_sdist(index, "1.0")
    add_sdist(index, "2.0")
    plan()
    Path("plan.json").write_text(wheelyard("plan", "--json").ok().stdout)
    (job,) = read_plan(Path("plan.json")).jobs
    add_failure("built", job)
    wheelyard("publish").ok()
    planned = plan()
    assert offered(planned, "version", "state") == ["1.0 missing"]
    assert "steps back past demo 2.0 in cu130/torch2.11 on x86_64, as it has failed there" in planned["notes"][0]
    assert offered(plan("--retry-failed"), "version", "state") == ["2.0 failed"]


def test_a_second_plan_resolves_nothing_again(index, plan):
    add_sdist(index, "1.0", ["core"])
    add_wheel(index, "core-1.0-py3-none-any.whl")
    plan()
    assert any("core" in str(request) for request in index.requests)
    index.requests.clear()
    assert offered(plan(), "version") == ["1.0"]
    assert not any("core" in str(request) for request in index.requests)


def test_with_the_index_down_a_pinned_version_is_planned_with_a_note(index, plan):
    index.status = 503
    planned = plan(versions="1.0")
    assert offered(planned, "version") == ["1.0"]
    assert planned["notes"][0].startswith("not all requirements could be resolved")


def test_one_packages_unreachable_index_does_not_stop_the_others(index):
    add_sdist(index, "1.0")
    with FakeIndex() as vendor:
        vendor.status = 503
        write_files("recipes", {"theirs/recipe.yaml": f"source: {{wheels: '{vendor.url}'}}"})
        packages = {"theirs": {"versions": "latest"}, "demo": {"versions": "latest"}}
        write_matrix(Path(), packages, mirrors={"pypi": index.url})
        planned = wheelyard("plan", "--json").ok().json
    assert offered(planned, "package") == ["demo"]
    assert planned["unreachable"][0].startswith("theirs is left out: ")


def test_a_plan_has_no_token_of_a_vendor_that_fails(index):
    add_sdist(index, "1.0")
    with FakeIndex() as vendor:
        vendor.status = 403
        theirs = {"versions": "latest", "source": {"wheels": f"{vendor.root}/t0ken/simple", "copy": True}}
        write_matrix(Path(), {"theirs": theirs, "demo": {"versions": "1.0"}}, mirrors={"pypi": index.url})
        ran = wheelyard("plan", "--json").ok()
    assert "theirs is left out" in ran.stdout
    assert "t0ken" not in ran.text


def test_a_requirement_that_a_patch_changes_does_not_count(index, plan):
    add_sdist(index, "1.0", ["Old_Core==1"])
    write_files(".", {"loosen.patch": "--- a/setup.py\n+++ b/setup.py\n@@ -1 +1 @@\n-['old-core==1']\n+[]\n"})
    assert (offered(plan(), "version"), offered(plan(patches="loosen.patch"), "version")) == ([], ["1.0"])


def test_a_cell_is_blocked_while_what_it_needs_is_skipped_for_its_requirements(index):
    add_sdist(index, "1.0", ["core"], name="base")
    add_sdist(index, "1.0", ["base"])
    write_matrix(Path(), {name: {"versions": "1.0"} for name in ("demo", "base")}, mirrors={"pypi": index.url})
    planned = wheelyard("plan", "--json").ok().json
    assert planned["jobs"] == []
    assert "is skipped: its requirements have no wheels" in planned["cells"][0]["reason"]
