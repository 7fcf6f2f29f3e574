import json
import shutil
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.commands import git_repository, run, wheelyard, write_files
from support.wheels import add_built_wheel, add_failure

from wheelyard.jobs.records import now
from wheelyard.model.text import GB
from wheelyard.plan.plan_file import read_plan


def write_matrix(packages=None, **keys):
    packages = packages or {"demo": {"versions": "1.0"}}
    matrix = {"torch": "2.11", "cuda": "13.0", "python": "3.12", "packages": packages} | keys
    Path("matrix.yaml").write_text(json.dumps(matrix, indent=1))


def plan(*options):
    return wheelyard("plan", "--json", *options).ok().json


def values(entries, *axes):
    return [" ".join(entry[axis] for axis in axes) for entry in entries]


def saved_jobs():
    Path("plan.json").write_text(json.dumps(plan()))
    return read_plan(Path("plan.json")).jobs


def test_the_default_is_every_cuda_build_of_each_torch():
    write_matrix(torch=["2.10", "2.7"], cuda=None)
    planned = plan()
    assert values(planned["cells"], "torch", "cuda") == [
        *("2.7 12.6", "2.7 12.8"),
        *("2.10 12.6", "2.10 12.8", "2.10 12.9", "2.10 13.0"),
    ]
    assert values(planned["skipped"], "cuda", "reason") == ["11.8 conda-forge has no nvcc for CUDA 11.8"]


def test_what_cannot_exist_or_is_excluded_is_skipped_with_its_reason():
    exclude = [{"package": "Demo", "python": "3.13", "reason": "not wanted"}]
    write_matrix(torch=["2.8", "2.11"], python=["3.9", "3.12", "3.13"], exclude=exclude)
    planned = plan()
    assert values(planned["cells"], "torch", "python") == ["2.11 3.12"]
    reasons = dict(
        zip(values(planned["skipped"], "torch", "python"), values(planned["skipped"], "reason"), strict=True)
    )
    assert reasons["2.8 3.12"] == "torch 2.8 has no CUDA 13.0 build for x86_64, only 12.6, 12.8, 12.9"
    assert reasons["2.11 3.9"].startswith("torch 2.11 has no build for Python 3.9")
    assert reasons["2.11 3.13"] == "not wanted"


def test_a_job_holds_the_cells_that_differ_only_in_python():
    write_matrix(python=[">=3.12", "3.14t"], arch=["x86_64", "aarch64"])
    assert {job["id"]: job["pythons"] for job in plan()["jobs"]} == {
        f"demo-1.0-cu130torch2.11-{arch}": ["3.12", "3.13", "3.14", "3.14t"] for arch in ("x86_64", "aarch64")
    }


def test_pinned_versions_are_planned_offline_with_a_note():
    write_matrix({"transformer-engine-torch": {"versions": "2.12.0"}})
    planned = plan()
    assert values(planned["cells"], "package", "state") == ["transformer-engine missing"]
    assert [note.partition(",")[0] for note in planned["notes"]] == ["not all requirements could be resolved"]


def test_selectors_take_the_matrix_spellings_and_repeat():
    write_matrix({"transformer-engine": {"versions": "2.12.0"}, "demo": {"versions": "1"}}, python=">=3.10", cuda=None)
    cells = plan("--package=Transformer_Engine_Torch", "--python=cp310", "--python=3.13", "--cuda=cu128")["cells"]
    assert values(cells, "package", "cuda", "python") == [
        "transformer-engine 12.8 3.10",
        "transformer-engine 12.8 3.13",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--package=dmeo"], "has no package dmeo; did you mean 'demo'?"),
        (["--torch=2.10"], "no cell matches --torch 2.10"),
        (["--python=3.12", "--python=3.10"], "--python 3.10 matches no cell"),
        (["--cuda=twelve"], "is not a CUDA version"),
    ],
)
def test_a_selector_that_matches_nothing_is_bad_input(options, message):
    write_matrix()
    ran = wheelyard("plan", *options)
    assert ran.status == 2
    assert message in ran.stderr


def test_gpu_targets_that_the_toolkit_or_package_cannot_build_are_dropped_aloud():
    write_matrix({"flash-attn": {"versions": "2.8.3"}}, cuda="12.6")
    planned = plan("--gpus=7.5,8.0+PTX,9.0a,10.0f,12.0")
    assert planned["jobs"][0]["gpus"] == ["8.0+PTX", "9.0a"]
    assert [note for note in planned["notes"] if "GPU target" in note] == [
        "flash-attn: GPU target 7.5 is outside the package's >=8.0, so it is left out",
        "flash-attn: CUDA 12.6 cannot build GPU target 10.0f, so it is left out",
        "flash-attn: CUDA 12.6 cannot build GPU target 12.0, so it is left out",
    ]
    assert values(plan("--gpus=12.0")["skipped"], "reason") == ["CUDA 12.6 cannot build GPU target 12.0"]


def test_latest_is_the_newest_release_that_fits_each_channel(index):
    for version in ("1.9", "1.10", "2.0", "3.0rc1"):
        index.add(f"demo-{version}.tar.gz", requires_python=">=3.11")
    index.add("demo-2.1.tar.gz", yanked=True)
    rules = [{"when": {"version": ">=2", "torch": "<2.11"}, "skip": "too new"}]
    write_matrix({"demo": {"versions": "latest", "rules": rules}}, torch=["2.10", "2.11"], mirrors={"pypi": index.url})
    assert values(plan()["cells"], "torch", "version") == ["2.10 1.10", "2.11 2.0"]

    write_matrix({"demo": {"versions": "<2"}}, python=["3.10", "3.12"], mirrors={"pypi": index.url})
    assert values(plan()["cells"], "version", "python") == ["1.9 3.12", "1.10 3.12"]
    assert plan()["skipped"][0]["reason"] == "demo 1.9 requires Python >=3.11"


def test_an_index_that_fails_is_not_taken_for_an_empty_one(index):
    index.status = 403
    write_matrix({"demo": {"versions": "latest"}}, mirrors={"pypi": index.url.replace("//", "//me:hunter2@")})
    ran = wheelyard("plan")
    assert ran.status == 1
    assert "cannot list the releases of demo" in ran.stderr
    assert "hunter2" not in ran.text
    assert "127.0.0.1" not in ran.text


def test_a_version_that_does_not_exist_is_said_before_any_download(index):
    index.add("demo-1.1.tar.gz")
    Path("matrix.yaml").write_text(
        f"torch: 2.11\npython: 3.12\nmirrors: {{pypi: '{index.url}'}}\npackages:\n"
        "  demo:\n    versions: 1.0\n  absent:\n    versions: 2\n"
    )
    ran = wheelyard("release")
    assert ran.status == 2
    assert [line for line in ran.stderr.splitlines() if line.startswith("error")] == [
        "error: matrix.yaml:6: demo has no sdist of version 1.0; the nearest are 1.1",
        "error: matrix.yaml:8: the index has no sdist of absent; check the name, or give a `source:`",
    ]


def test_a_matrix_of_a_million_cells_is_refused():
    write_matrix(
        {"demo": {"versions": [f"1.{n}" for n in range(5000)]}}, torch=">=2.4,<2.17", python=">=3.8", cuda=None
    )
    ran = wheelyard("plan")
    assert ran.status == 2
    assert "over 200,000 cells" in ran.stderr


def test_states_follow_the_records():
    write_matrix(python=["3.11", "3.12", "3.13"])
    (job,) = saved_jobs()
    add_built_wheel("built", job, job.cells[0])
    add_failure("built", job, job.cells[0])
    add_failure("built", job, job.cells[1])
    wheelyard("publish", "built").ok()
    assert values(plan()["cells"], "state") == ["published", "failed", "missing"]
    assert plan()["jobs"][0]["pythons"] == ["3.13"]
    assert plan("--retry-failed")["jobs"][0]["pythons"] == ["3.12", "3.13"]
    assert "failed: it broke" in wheelyard("plan").stdout

    assert values(plan("--gpus=9.0")["cells"], "state") == ["stale", "missing", "missing"]
    write_matrix({"demo": {"versions": "1.0", "env": {"A": "1"}}}, python=["3.11", "3.12"])
    assert plan()["cells"][0]["reason"] == "published from another recipe; --rebuild replaces it"
    write_matrix({"demo": {"versions": "1.0", "imports": "demo", "memory": "1GB"}}, python=["3.11", "3.12"])
    assert values(plan()["cells"], "state") == ["published", "missing"]
    write_matrix({"demo": {"versions": "1.0", "build_number": 2}}, python=["3.11", "3.12"])
    assert values(plan()["cells"], "state") == ["missing", "missing"]


def test_a_failure_is_tried_again_after_thirty_days():
    write_matrix(python=["3.11", "3.12"])
    (job,) = saved_jobs()
    for cell, days in zip(job.cells, (29, 31), strict=True):
        add_failure("built", job, cell, time=now() - timedelta(days=days))
    wheelyard("publish", "built").ok()
    assert values(plan()["cells"], "state") == ["failed", "missing"]


def test_an_abi3_wheel_serves_later_pythons():
    write_matrix(python=["3.10", "3.11", "3.14", "3.14t"])
    (job,) = saved_jobs()
    add_built_wheel("built", job, job.cells[1], tags="cp311-abi3-manylinux_2_28_x86_64")
    wheelyard("publish", "built").ok()
    assert values(plan()["cells"], "state") == ["missing", "published", "published", "missing"]


def test_an_edit_to_a_source_folder_makes_its_wheel_stale_but_leftovers_do_not(tmp_path):
    write_files(tmp_path, {"code/setup.py": ""})
    write_matrix({"demo": {"versions": "1.0", "source": {"path": "code"}}}, store="code/wheelhouse")
    add_built_wheel("built", saved_jobs()[0])
    wheelyard("publish", "built").ok()
    write_files(tmp_path, {"code/build/a.txt": "", "code/venv/pyvenv.cfg": "", "code/demo.egg-info/x": ""})
    assert values(plan()["cells"], "state") == ["published"]
    write_files(tmp_path, {"code/kernel.cu": ""})
    assert values(plan()["cells"], "state") == ["stale"]


def test_a_git_ref_is_resolved_to_its_commit(tmp_path):
    commit = git_repository(tmp_path / "repo", {"setup.py": ""})
    run("git", "tag", "-a", "-m", "one", "v1.0", cwd="repo").ok()
    newer = git_repository(tmp_path / "repo", {"more.py": ""})
    for ref, expected in [("v{version}", commit), ("main", newer), (None, newer), (commit[:8], commit)]:
        write_matrix({"demo": {"versions": "1.0", "source": {"git": "repo", "ref": ref}}})
        assert plan()["jobs"][0]["source"]["commit"] == expected
    write_matrix({"demo": {"versions": "1.0", "source": {"git": "repo", "ref": "v9"}}})
    ran = wheelyard("plan")
    assert ran.status == 2
    assert "has no tag, branch or commit 'v9'" in ran.stderr


def test_a_saved_plan_holds_the_whole_recipe_and_no_credential():
    write_matrix(
        {"transformer-engine": {"versions": "2.9.0"}}, mirrors={"conda": "https://me:hunter2@example.invalid/c"}
    )
    (job,) = saved_jobs()
    assert "+            return" in job.recipe.patches[0].text
    assert "hunter2" not in Path("plan.json").read_text()


@pytest.mark.parametrize("content", ["", "[]", '{"schema": 1}', '{"schema": 2, "jobs": []}'])
def test_a_file_that_is_no_plan_is_refused(content):
    Path("plan.json").write_text(content)
    assert wheelyard("build", "--plan", "plan.json").status == 2


def test_another_builder_or_container_is_another_attempt():
    write_matrix(builder="cibuildwheel")
    add_failure("built", saved_jobs()[0])
    wheelyard("publish", "built").ok()
    assert values(plan()["cells"], "state") == ["failed"]
    assert values(plan("--builder=native")["cells"], "state") == ["missing"]
    write_matrix(builder="cibuildwheel", container={"image": "another"})
    assert values(plan()["cells"], "state") == ["missing"]


def test_too_little_disk_is_said_before_torch_is_downloaded_and_after_five_runs_needs_a_person(index, monkeypatch):
    index.add("demo-1.0.tar.gz")
    write_matrix(mirrors={"pypi": index.url})
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=3 * GB))
    for _ in range(5):
        assert values(plan()["cells"], "state") == ["missing"]
        ran = wheelyard("release")
        assert ran.status == 1
        assert "too little disk" in ran.stdout
        assert "3.0 GB free" in ran.stdout
    assert {path for path, _ in index.requests} == {"/simple/demo/", "/files/demo-1.0.tar.gz"}
    (cell,) = plan()["cells"]
    assert cell["state"] == "failed"
    assert cell["reason"].startswith("it needs a person: 5 runs ended in an error of the machine. The last: too little")
    assert len(plan("--retry-failed")["jobs"]) == 1
