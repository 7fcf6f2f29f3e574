"""Edges between jobs."""

import json
import shutil
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import ci_step, ci_summary, git_repository, wheelyard, write_files
from support.servers import serving
from support.wheels import add_built_wheel, add_failure, sdist_bytes, write_wheel

from wheelyard.model.errors import BlockedError
from wheelyard.model.urls import Mirrors
from wheelyard.plan.package_jobs import PlanOptions
from wheelyard.plan.plan_file import jobs_named, narrowed, read_plan
from wheelyard.store.kinds import open_store
from wheelyard.supply.inputs import fetch_inputs
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context
from wheelyard.wheels.built import BuiltFolder

SETUP = "from setuptools import setup\n"
BASE = {"base": {"versions": "1.0", "needs": []}}
APP_ID, BASE_ID = "app-1.0-cu130torch2.11-x86_64", "base-1.0-cu130torch2.11-x86_64"


def app(**keys):
    return {"app": {"versions": "1.0", "needs": []} | keys}


def plan(*options):
    return wheelyard("plan", "--json", *options).ok().json


def edges(*options):
    return [(job["id"], job["needs"]) for job in plan(*options)["jobs"]]


def saved_jobs(*options):
    Path("plan.json").write_text(json.dumps(plan(*options)))
    return {job.package: job for job in read_plan(Path("plan.json")).jobs}


@pytest.mark.parametrize("key", ["build_requires", "requires", "needs"])
def test_a_job_comes_after_the_one_that_its_recipe_names(key):
    write_matrix(Path(), app(**{key: "Base[extra]>=1"}) | BASE)
    assert edges() == [(BASE_ID, []), (APP_ID, [BASE_ID])]
    assert edges("--max-jobs=1") == [(BASE_ID, [])]


@pytest.mark.parametrize(
    ("files", "is_needed"),
    [
        ({"pyproject.toml": '[build-system]\nrequires = ["base"]'}, True),
        ({"pyproject.toml": '[project]\ndependencies = ["base>=1"]'}, True),
        ({"pyproject.toml": '[project.optional-dependencies]\nfast = ["base"]'}, False),
        ({"setup.cfg": "[options]\ninstall_requires =\n  einops\n  base  # ours"}, True),
        ({"setup.py": SETUP + "setup(install_requires=['base'])"}, True),
        ({"setup.py": SETUP + "WANTED = ['base']\nsetup(setup_requires=WANTED + ['six'])"}, True),
        ({"setup.py": SETUP + "setup(keywords=['base'], extras_require={'fast': ['base']})"}, False),
        (
            {"setup.py": SETUP + "setup(install_requires=list(open('requirements.txt')))", "requirements.txt": "base"},
            True,
        ),
        ({"setup.py": SETUP, "requirements.txt": "base"}, False),
        ({"setup.py": "not Python (", "PKG-INFO": "Name: app\nRequires-Dist: base"}, True),
        ({"PKG-INFO": "Name: app\nRequires-Dist: base; python_version < '3.9'"}, False),
        ({"PKG-INFO": "Name: app\nRequires-Dist: base>=2"}, False),
        ({"pyproject.toml": "project = 3"}, False),
    ],
)
def test_needs_are_read_from_the_source(files, is_needed):
    write_files("app", files)
    write_matrix(Path(), app(source={"path": "app"}, needs=None) | BASE)
    assert dict(edges())[APP_ID] == ([BASE_ID] if is_needed else [])


def test_an_sdist_and_a_repository_are_read_once_and_offline_the_plan_says_that_they_were_not(index):
    files = {"setup.py": SETUP + "setup(install_requires=['base'])"}
    git_repository("repository", {"inner/setup.py": files["setup.py"]})
    packages = app(needs=None) | BASE
    packages["other"] = {"versions": "1.0", "source": {"git": "repository", "subdirectory": "inner"}}
    write_matrix(Path(), packages, mirrors={"pypi": "http://127.0.0.1:1"})
    assert "the source of app 1.0 could not be read" in plan()["notes"][0]

    index.add("app-1.0.tar.gz", sdist_bytes("app-1.0", files))
    write_matrix(Path(), packages, mirrors={"pypi": index.url})
    for _ in range(2):
        assert [needs for _, needs in edges()] == [[], [BASE_ID], [BASE_ID]]
    assert [path for path, _ in index.requests if "app" in path] == ["/simple/app/", "/files/app-1.0.tar.gz"]


def test_the_newest_version_that_fits_is_taken_from_the_same_channel_and_needs_carry_through():
    packages = app(requires="middle<3") | {"middle": {"versions": ["1", "2", "3"], "needs": "base"}} | BASE
    write_matrix(Path(), packages, cuda=["12.8", "13.0"])
    assert sorted(dict(edges())[APP_ID]) == [BASE_ID, "middle-2-cu130torch2.11-x86_64"]


def test_a_cycle_is_refused_by_name():
    write_matrix(
        Path(),
        app(requires="middle")
        | {"middle": {"versions": "1", "needs": "base"}, "base": {"versions": "1", "needs": "app"}},
    )
    ran = wheelyard("plan")
    assert ran.status == 2
    assert "app -> middle -> base -> app" in ran.stderr


def test_a_failed_or_yanked_need_leaves_the_cell_missing_with_that_reason():
    write_matrix(Path(), app(requires="base") | BASE, python=["3.11", "3.12", "3.13"])
    base = saved_jobs()["base"]
    add_failure("built", base, base.cells[0])
    yanked = add_built_wheel("built", base, base.cells[1])
    live = add_built_wheel("built", base, base.cells[2])
    wheelyard("publish").ok()
    wheelyard("yank", yanked.filename, "--reason=bad").ok()
    planned = plan()
    assert [(cell["state"], cell["reason"]) for cell in planned["cells"][:3]] == [
        ("missing", "it needs base 1.0, which failed: it broke"),
        ("missing", "it needs base 1.0, which is yanked"),
        ("missing", None),
    ]
    (job,) = planned["jobs"]
    assert (job["pythons"], job["needs"]) == (["3.13"], [])
    assert job["needed_wheels"][0]["wheels"] == [{"filename": live.filename, "sha256": live.sha256, "url": None}]
    assert edges("--retry-failed") == [(BASE_ID, []), (APP_ID, [BASE_ID])]


def test_a_need_that_is_not_selected_is_planned_only_when_asked_for():
    write_matrix(Path(), app(requires="base") | BASE, python=["3.11", "3.12"])
    assert edges("--package=app") == [(APP_ID, [])]
    jobs = plan("--package=app", "--python=3.12", "--with-needs")["jobs"]
    assert [(job["id"], job["pythons"]) for job in jobs] == [(BASE_ID, ["3.12"]), (APP_ID, ["3.12"])]


@pytest.fixture
def gather():
    def gather(job, store="wheelhouse"):
        context = Context(Cache.from_environment(), Mirrors())
        inputs = fetch_inputs(job, BuiltFolder(Path("out")), lambda: open_store(store), context, lambda event: None)
        if why := inputs.blocked.get(job.cells[0]):
            raise BlockedError(why)
        return [path.read_bytes() for path in inputs.needed[job.cells[0]]]

    return gather


def test_a_builder_gets_the_wheel_from_its_folder_or_the_store_and_is_blocked_without_one(gather):
    write_matrix(Path(), app(requires="base") | BASE)
    jobs = saved_jobs()
    with pytest.raises(BlockedError, match=r"it needs base 1\.0, which has no wheel yet"):
        gather(jobs["app"])
    with pytest.raises(BlockedError, match=r"is out of reach: .* is a file"):
        gather(jobs["app"], store="matrix.yaml")
    add_failure("out", jobs["base"])
    with pytest.raises(BlockedError, match="which failed: it broke"):
        gather(jobs["app"])
    shutil.rmtree("out")
    wheel = Path("out", add_built_wheel("out", jobs["base"]).filename).read_bytes()
    assert gather(jobs["app"]) == [wheel]
    wheelyard("publish", "out").ok()
    shutil.rmtree("out")
    assert gather(jobs["app"]) == [wheel]


def test_a_builder_that_cannot_read_the_store_gets_a_published_wheel_by_its_url_and_hash(gather):
    with serving(Path("wheelhouse").resolve()) as url:
        write_matrix(Path(), app(requires="base") | BASE, url=url)
        record = add_built_wheel("built", saved_jobs()["base"])
        wheelyard("publish").ok()
        job = saved_jobs()["app"]
        assert gather(job, store="elsewhere") == [Path("built", record.filename).read_bytes()]
        for folder in ("out", "cache"):
            shutil.rmtree(folder)
        next(Path("wheelhouse/files").glob("*/*.whl")).write_bytes(b"swapped")
        with pytest.raises(BlockedError, match="does not have the sha256"):
            gather(job)


def test_a_vendors_wheel_can_be_needed(index, gather):
    name = "base-1.0-cp312-cp312-linux_x86_64.whl"
    index.add(name, write_wheel("vendor", name).read_bytes())
    write_matrix(Path(), app(requires="base") | {"base": {"versions": "1.0", "source": {"wheels": index.url}}})
    assert gather(saved_jobs()["app"]) == [index.files[name]]


def test_a_blocked_job_of_a_workflow_is_neither_failed_nor_unfinished(outputs):
    write_matrix(Path(), app(requires="base") | BASE)
    wheelyard("ci", "plan", "--stages=2").ok()
    stages = [json.loads(json.loads(outputs()[name])[0]["jobs"]) for name in ("batches", "batches_2")]
    assert [[(job["id"], job["fetch"]) for job in stage] for stage in stages] == [[(BASE_ID, True)], [(APP_ID, True)]]
    add_failure("built", read_plan(Path("plan.json")).jobs[0])
    ci_step("publish", BASE_ID).ok()
    shutil.rmtree("built")

    assert "blocked" in ci_step("fetch", APP_ID).ok().stdout
    ci_step("publish", APP_ID).ok()
    assert not Path("wheelhouse/records/app").exists()
    assert ci_summary().status == 1
    assert r"| it needs base 1.0, which failed\: it broke |" in Path("summary").read_text()


def test_a_workflow_with_too_few_stages_leaves_the_rest_to_its_next_run(outputs):
    write_matrix(Path(), {"top": {"versions": "1.0", "needs": "app"}} | app(requires="base") | BASE)
    wheelyard("ci", "plan", "--stages=2").ok()
    assert [job.id for job in read_plan(Path("plan.json")).jobs] == [BASE_ID, APP_ID]
    assert "1 job(s) are left for later runs" in Path("summary").read_text()


def test_fetched_wheels_that_another_job_has_replaced_are_noticed(outputs):
    write_matrix(Path(), app(requires="base") | BASE)
    wheelyard("ci", "plan", "--stages=2").ok()
    add_built_wheel("first", read_plan(Path("plan.json")).jobs[0])
    wheelyard("publish", "first").ok()
    ci_step("fetch", APP_ID).ok()
    wheelyard("ci", "verify", "built/needs", outputs()["sha256"]).ok()
    write_files("built/needs/more", {"pyvenv.cfg": ""})
    assert wheelyard("ci", "verify", "built/needs", outputs()["sha256"]).status == 1


def test_a_pull_requests_sample_builds_its_own_needs(outputs):
    write_matrix(Path("before"), BASE, python=["3.11", "3.12"])
    write_matrix(Path(), app(requires="base") | BASE, python=["3.11", "3.12"])
    wheelyard("ci", "preview", "before/matrix.yaml").ok()
    assert [job["id"] for job in json.loads(outputs()["jobs"])] == [APP_ID]
    saved = read_plan(Path("plan.json"))
    jobs = narrowed(jobs_named(saved, [APP_ID], Path()), saved, PlanOptions())
    assert [(job.id, job.pythons) for job in jobs] == [(BASE_ID, ("3.12",)), (APP_ID, ("3.12",))]
