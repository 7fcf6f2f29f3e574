"""The workflows' steps with a store on GitHub."""

import json
import shutil
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import ci_step, wheelyard
from support.github import Limits
from support.stores import keys_at, links
from support.wheels import add_built_wheel

from wheelyard.plan.plan_file import read_plan

DEMO = {"demo": {"versions": "1.0"}}


@pytest.fixture(autouse=True)
def _in_a_workflow(repository, monkeypatch):
    for name, value in {"GITHUB_ACTIONS": "true", "GITHUB_RUN_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("WHEELYARD_DEFAULT_STORE", repository.location)


def planned(*options):
    wheelyard("ci", "plan", "--stages=4", *options).ok()
    return read_plan(Path("plan.json"))


@pytest.fixture
def postponed(github, clock):
    """A wheel whose job ran out of time before its metadata was up."""
    write_matrix(Path(), DEMO)
    (job,) = planned().jobs
    record = add_built_wheel("built", job)
    github.limits = Limits(creations_an_hour=2)
    github.amend = lambda request, answer: (429, {}, {"Retry-After": 6 * 3600}) if answer[0] == 403 else answer
    ran = ci_step("publish", job.id, f"--name={job.id}")
    assert (ran.status, "the next run publishes it" in ran.stderr, clock.elapsed < 60) == (1, True, True)
    github.limits = None
    (github.artifacts / "plan").mkdir(parents=True)
    shutil.move("plan.json", github.artifacts / "plan")
    return record, Path(shutil.move("built", github.artifacts / f"built-{job.id}-wheels"))


def test_the_next_run_publishes_what_one_had_no_time_for_and_builds_nothing(repository, postponed):
    assert f"{postponed[0].filename}: published" in wheelyard("ci", "resume").ok().stdout
    assert list(links(keys_at(repository.location, repository))) == [postponed[0].filename]
    assert (list(planned().jobs), wheelyard("ci", "resume").ok().text, repository.dispatches) == ([], "", [])


def test_a_build_that_cannot_be_published_now_stops_no_run_and_is_kept(github, postponed):
    github.edit = lambda request: (422, {"message": "no"}) if "/uploads/" in request.path else None
    assert "is kept for the next run" in wheelyard("ci", "resume").ok().text
    github.edit = lambda request: None
    assert ": published" in wheelyard("ci", "resume").ok().stdout


@pytest.mark.parametrize("mishap", ["expired", "is not what its job made"])
def test_an_artifact_that_is_gone_or_replaced_is_built_again(repository, postponed, mishap):
    record, artifact = postponed
    shutil.rmtree(artifact) if mishap == "expired" else (artifact / record.filename).write_bytes(b"another")
    assert mishap in wheelyard("ci", "resume").ok().text
    assert (len(planned().jobs), wheelyard("ci", "resume").ok().text) == (1, "")


def test_a_bucket_in_the_matrix_or_the_variable_comes_before_the_repository(bucket, monkeypatch):
    def has_pages(**keys):
        write_matrix(Path(), DEMO, **keys)
        return "pages=true" in wheelyard("ci", "plan", "--stages=4").ok().stdout

    assert (has_pages(), has_pages(store=f"s3://{bucket}")) == (True, False)
    monkeypatch.setenv("WHEELYARD_STORE", f"s3://{bucket}")
    assert not has_pages()


@pytest.mark.parametrize(
    ("scope", "options", "torches", "archs"),
    [
        ("2 x86_64", [], {"2.11", "2.12", "none"}, {"x86_64"}),
        (" 1, X86_64 aarch64", [], {"2.12", "none"}, {"x86_64", "aarch64"}),
        ("All", [], {"2.10", "2.11", "2.12", "none"}, {"x86_64", "aarch64"}),
        ("2 x86_64", ["--torch=2.10"], {"2.10"}, {"x86_64"}),
    ],
)
def test_the_scope(monkeypatch, scope, options, torches, archs):
    packages = DEMO | {"plain": {"versions": "1.0", "torch": "none"}}
    write_matrix(Path(), packages, torch=["2.10", "2.11", "2.12"], arch=["x86_64", "aarch64"])
    monkeypatch.setenv("WHEELYARD_SCOPE", scope)
    jobs = planned(*options).jobs
    assert ({job.channel.torch for job in jobs}, {job.arch for job in jobs}) == (torches, archs)
    assert ("WHEELYARD_SCOPE" in json.dumps(json.loads(Path("plan.json").read_text())["notes"])) == (scope != "All")


@pytest.mark.parametrize("scope", ["2.11", "0", "2 3", "arm"])
def test_what_is_no_scope_says_what_is(scope):
    write_matrix(Path(), DEMO)
    assert "`4 x86_64`" in wheelyard("ci", "plan", "--stages=4", f"--scope={scope}").stderr
