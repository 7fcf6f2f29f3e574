"""Which build a wheel gets, and that only what the matrix asks for takes a name for good."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import wheelyard, write_files
from support.wheels import add_built_wheel

from wheelyard.plan.plan_file import read_plan
from wheelyard.wheels.built import BuiltFolder

DEMO = {"demo": {"versions": "1.0"}}


def build(*options, out="built"):
    """As `build` would, with these options. Returns each wheel's version and Python."""
    Path("plan.json").write_text(wheelyard("plan", "--json", *options).ok().stdout)
    jobs = read_plan(Path("plan.json")).jobs
    records = [add_built_wheel(out, job, cell, marker=str(job.inputs)) for job in jobs for cell in job.cells]
    return sorted("-".join(record.filename.split("-")[1:3]) for record in records)


def states():
    return [(cell["torch"], cell["python"], cell["state"]) for cell in wheelyard("plan", "--json").ok().json["cells"]]


def test_a_trial_for_fewer_gpus_is_refused_unless_its_own_plan_is_given():
    write_matrix(Path(), DEMO, gpus=["8.0", "9.0", "12.0"])
    build("--gpus=9.0", out="trial")
    ran = wheelyard("publish", "trial")
    assert ran.status == 1
    assert "another GPU list" in ran.text
    assert list(Path().glob("wheelhouse/files/*")) == []
    wheelyard("publish", "trial", "--plan=plan.json").ok()


@pytest.mark.parametrize("changed", ["source", "recipe"])
def test_a_wheel_of_an_older_source_or_recipe_is_refused(changed):
    write_files("project", {"setup.py": "ext_modules = []"})
    package = {"versions": "1.0", "source": {"path": "project"}}
    write_matrix(Path(), {"demo": package})
    build()
    write_files("project", {"fix.cu": ""} if changed == "source" else {})
    write_matrix(Path(), {"demo": package | ({"env": {"FIX": "1"}} if changed == "recipe" else {})})
    ran = wheelyard("publish")
    assert ran.status == 1
    assert f"another {changed}" in ran.text
    assert states()[0][2] == "missing"


def test_a_rebuild_needs_no_edit_and_later_pythons_of_that_channel_join_it():
    axes = {"torch": ["2.11", "2.12"], "python": ["3.12"]}
    write_matrix(Path(), DEMO, **axes)
    build()
    wheelyard("publish").ok()
    assert build("--rebuild", "--torch=2.11") == ["1.0+cu130torch2.11.build.2-cp312"]
    wheelyard("publish").ok()
    assert build() == []

    write_matrix(Path(), DEMO, **axes | {"python": ["3.12", "3.13"]})
    assert build() == ["1.0+cu130torch2.11.build.2-cp313", "1.0+cu130torch2.12-cp313"]
    wheelyard("publish").ok()
    wheelyard("audit").ok()


def test_a_new_python_joins_a_build_that_was_made_by_raising_the_number_and_putting_it_back():
    for number in (1, 2):
        write_matrix(Path(), {"demo": DEMO["demo"] | {"build_number": number}})
        build(out=f"built{number}")
        wheelyard("publish", f"built{number}").ok()
    write_matrix(Path(), DEMO, python=["3.12", "3.13"])
    assert build() == ["1.0+cu130torch2.11.build.2-cp313"]


def test_the_other_pythons_follow_a_rebuild_of_one_and_a_yanked_build_is_neither_joined_nor_reused():
    write_matrix(Path(), DEMO, python=["3.11", "3.12"])
    build()
    wheelyard("publish").ok()
    build("--rebuild", "--python=3.12", out="second")
    wheelyard("publish", "second").ok()
    assert states() == [("2.11", "3.11", "missing"), ("2.11", "3.12", "published")]

    wheelyard("yank", next(Path("second").glob("*.whl")).name, "--reason=wrong").ok()
    assert build(out="third") == []
    assert build("--rebuild", out="third") == [f"1.0+cu130torch2.11.build.3-cp31{minor}" for minor in (1, 2)]


def test_a_folder_cannot_choose_a_number_that_no_plan_would_give():
    write_matrix(Path(), {"demo": DEMO["demo"] | {"build_number": 9999}})
    build()
    write_matrix(Path(), DEMO)
    assert (wheelyard("publish").status, states()[0][2]) == (1, "missing")


@pytest.mark.parametrize(
    "variable", ["WHEELYARD_UNTRUSTED", "CI_MERGE_REQUEST_IID", "CHANGE_ID", "BUILDKITE_PULL_REQUEST"]
)
def test_what_was_built_for_a_pull_request_is_not_published_later(variable, monkeypatch):
    write_matrix(Path(), {"demo": DEMO["demo"] | {"skip": "so that no compiler is needed"}})
    with monkeypatch.context() as patch:
        patch.setenv(variable, "7")
        wheelyard("build").ok()
    write_matrix(Path(), DEMO)
    build()
    ran = wheelyard("publish")
    assert ran.status == 1
    assert "built for a pull request" in ran.text
    assert states()[0][2] == "missing"


def test_a_wheel_is_stale_once_the_one_that_it_was_built_against_is_replaced():
    write_matrix(Path(), DEMO | {"base": {"versions": "1.0"}})
    build()
    out = BuiltFolder(Path("built"))
    base, demo = sorted(out.wheel_records(), key=lambda record: record.project)
    out.add(replace(demo, toolchain={"built_with": base.filename}))
    wheelyard("publish").ok()
    assert [state for _, _, state in states()] == ["published", "published"]
    build("--rebuild", "--package=base")
    wheelyard("publish").ok()
    assert [state for _, _, state in states()] == ["stale", "published"]


def test_a_rebuild_joins_no_yanked_build_and_gives_every_cpu_one_number():
    write_matrix(Path(), DEMO, python=["3.12", "3.13"], arch=["x86_64", "aarch64"])
    build()
    wheelyard("publish").ok()
    build("--rebuild", "--python=3.12", "--arch=x86_64", out="second")
    wheelyard("publish", "second").ok()
    assert set(build("--rebuild", "--python=3.12", out="unused")) == {"1.0+cu130torch2.11.build.3-cp312"}
    wheelyard("yank", next(Path("second").glob("*.whl")).name, "--reason=wrong").ok()
    assert set(build("--rebuild", "--python=3.13", out="unused")) == {"1.0+cu130torch2.11.build.3-cp313"}
