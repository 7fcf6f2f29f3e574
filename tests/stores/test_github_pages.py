"""The site of a store on GitHub, from the branch to an installer, and `check` of the repository."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import requests
from support.builds import write_matrix
from support.commands import run, wheelyard, write_files
from support.environments import main_index_variables, make_environment, torch_wheel, versions_in
from support.github import READ_TOKEN
from support.stores import deploy, publish_version
from uv import find_uv_bin

from wheelyard.publish import deploying
from wheelyard.publish.page_writer import PageWriter
from wheelyard.store.github.branch import BRANCH
from wheelyard.store.kinds import open_store
from wheelyard.store.record_log import RecordLog

PYTHON = f"3.{sys.version_info.minor}"
INDEX = "cu130/torch2.11/simple/"


@pytest.fixture
def on_store(repository):
    return lambda *arguments: wheelyard(*arguments, "--store", repository.location)


def served(github, repository, page=f"{INDEX}demo/"):
    return requests.get(f"{github.pages_url}/{repository.name}/{page}").text


def test_pip_uv_and_both_installers_get_a_wheel_through_pages_and_a_redirect(github, repository, index):
    record = publish_version("1.0", repository.location, axes={"python": PYTHON}, marker="from a release")
    site = re.search(r"url=(\S+)", deploy(repository.location, github).ok().stdout)[1]
    Path("install.py").write_text(served(github, repository, "install.py"))
    plain = ["install", "demo==1.0", "--extra-index-url", site + INDEX]
    commands = {
        "pip": ["pip/bin/python", "-m", "pip", *plain],
        "uv": [find_uv_bin(), "pip", *plain, "--python=uv"],
        "script": ["script/bin/python", "install.py", "demo"],
        "ours": [sys.executable, "-m", "wheelyard", "install", "demo", "--python=ours", "--index", repository.location],
    }
    for name, command in commands.items():
        environment = make_environment(name, torch_wheel("2.11.0", "13.0"), pip=name in {"pip", "script"})
        github.requests.clear()
        run(*command, env=main_index_variables(index.url) | {"PATH": f"{environment}/bin:{os.defpath}"}).ok()
        assert versions_in(name) == ["demo-1.0+cu130torch2.11", "torch-2.11.0"]
        downloaded = {path.rpartition("/")[2] for _, path in github.requests if "/releases/download/" in path}
        assert downloaded == {record.filename.replace("+", "%2B") + ending for ending in ("", ".metadata")}
    assert wheelyard("audit", "--url", site, "--json").ok().json["findings"] == []
    assert sorted(path.name for path in (github.folder / "pages" / repository.name).iterdir() if path.is_dir()) == [
        "assets", "catalog", "cu130", "packages", "picker",
    ]  # fmt: skip


def test_a_yank_asks_for_a_deployment_and_prune_waits_for_it(github, repository, on_store):
    old, _ = (publish_version(version, repository.location) for version in ("1.0", "2.0"))
    deploy(repository.location, github).ok()
    assert "once the workflow Pages has run" in on_store("yank", old.filename, "--reason=wrong").ok().stderr
    on_store("audit").ok()
    assert repository.dispatches == ["wheelyard-pages"]
    assert "Already yanked" in on_store("yank", old.filename, "--reason=wrong").ok().stdout  # as after a kill
    assert len(repository.dispatches) == 2
    github.edit = lambda request: (403, {}) if request.route.endswith("/pages") else None  # a token for contents alone

    assert "the deployed site still links it" in on_store("prune", "--delete", "--yanked-days=0").ok().stdout
    assert requests.get(re.search(r'href="([^"]+demo-1.0[^"]+)"', served(github, repository))[1]).ok
    deploy(repository.location, github).ok()
    assert "demo-1.0" not in served(github, repository)
    assert "Deleted 1 file" in on_store("prune", "--delete").ok().stdout


@pytest.mark.parametrize(
    ("status", "message"),
    [
        ("succeed", "still serves the old site"),
        ("deployment_failed", "ended as deployment_failed"),
        ("syncing_files", "did not finish"),
    ],
)
def test_a_deployment_that_leaves_the_old_site_fails(github, repository, clock, status, message):
    publish_version("1.0", repository.location)
    deploy(repository.location, github).ok()
    publish_version("2.0", repository.location)
    repository.deployed_commits.append(repository.git("rev-parse", BRANCH))
    github.deployment_status = status
    ran = deploy(repository.location, github)
    assert (ran.status, message in ran.stderr) == (1, True)
    assert "demo-2.0" not in served(github, repository)


@pytest.mark.parametrize("lost", ["wheel", "metadata", "entries"])
def test_no_site_is_packed_that_links_a_lost_file_until_it_is_published_again(github, repository, on_store, lost):
    record = publish_version("1.0", repository.location)
    if lost == "entries":
        store = open_store(repository.location)
        store.branch.change(lambda commit: {upload.own_key: None for upload in store.uploads.all()})
    else:
        del repository.releases["wheels-demo-cu130torch2.11"]["assets"][lost == "metadata"]
    assert "it is missing" in on_store("audit").stdout
    assert f"the releases lack {record.filename}" in on_store("ci", "site").stderr
    assert not Path("artifact.tar").exists()
    publish_version("1.0", repository.location)
    deploy(repository.location, github).ok()


def test_a_deleted_branch_replaces_no_site_and_frees_no_wheel(github, repository, on_store):
    lost = publish_version("1.0", repository.location)
    deploy(repository.location, github).ok()
    commit = repository.git("rev-parse", BRANCH)
    repository.git("branch", "-D", BRANCH)
    publish_version("2.0", repository.location)
    assert f"set the branch back to commit {commit}" in on_store("ci", "site").stderr
    on_store("prune", "--delete", "--orphan-days=0").ok()
    assert lost.filename in repository.assets()["wheels-demo-cu130torch2.11"]


def test_a_site_that_is_too_large_for_pages_is_not_packed(repository, on_store, monkeypatch):
    publish_version("1.0", repository.location)
    monkeypatch.setattr(deploying, "LARGEST_SITE", 1000)
    assert "Pages takes 1 GB" in on_store("ci", "site").stderr


def check(repository, **keys):
    write_matrix(Path(), {"demo": {"versions": "1.0"}}, store=repository.location, **keys)
    return wheelyard("check", "--github=public", "--json")


def test_a_new_repository_passes_the_check_and_keeps_no_trace_of_it(repository, on_store):
    assert check(repository).ok().json["findings"] == []
    assert (repository.releases, repository.dispatches, on_store("audit").status) == ({}, [], 2)


@pytest.mark.parametrize(
    ("settings", "token", "problem", "fix"),
    [
        ({"pages": None}, None, "Pages is switched off", "set the source to GitHub Actions"),
        ({"pages": "legacy"}, None, "serve a branch", "set the source to GitHub Actions"),
        ({"is_immutable": True}, None, "releases are immutable", "switch off release immutability"),
        ({"is_private": True}, None, "it is private", "make the repository public"),
        ({}, READ_TOKEN, "cannot write to github://", "`contents: write`"),
        ({}, "", "no token", "set GITHUB_TOKEN"),
        ({}, "expired", "Bad credentials", "set GITHUB_TOKEN"),
    ],
)
def test_check_finds_each_wrong_setting(repository, monkeypatch, settings, token, problem, fix):
    vars(repository).update(settings)
    if token is not None:
        monkeypatch.setenv("GITHUB_TOKEN", token)
    ran = check(repository)
    (finding,) = ran.json["findings"]
    assert (ran.status, problem in finding["problem"], fix in finding["fix"]) == (1, True, True)


def test_check_finds_a_branch_that_came_with_a_fork(github, repository):
    publish_version("1.0", repository.location)
    fork = github.new_repository()
    fork.git("fetch", repository.folder, f"{BRANCH}:{BRANCH}")
    assert "came with a fork" in check(fork).json["findings"][0]["fix"]


def test_a_site_of_the_repositorys_own_is_not_replaced(github, repository, on_store):
    write_files(github.folder / "pages" / repository.name, {"index.html": "our manual"})
    assert "a site of the repository's own" in check(repository).json["findings"][0]["problem"]
    publish_version("1.0", repository.location)
    assert "a site of the repository's own" in on_store("ci", "site").stderr


def test_a_private_matrix_never_goes_to_a_repository(repository):
    assert "anyone can read" in check(repository, private=True).stderr
    assert not repository.git("for-each-ref")


@pytest.mark.parametrize("command", ["plan", "check"])
def test_the_backlog_is_given_in_runs(repository, command):
    write_matrix(Path(), {"demo": {"versions": ["1.0", "2.0", "3.0"]}}, store=repository.location, max_jobs=2)
    assert "the backlog of 3 cells takes 2 workflow runs of up to 2 jobs" in wheelyard(command).stdout


def test_install_py_follows_the_site_to_a_new_address_unless_one_was_stated(repository):
    publish_version("1.0", repository.location)

    def script_after_moving_to(address, stated=None):
        store = open_store(repository.location)
        store = replace(store, hosting=replace(store.hosting, url=address))
        PageWriter(RecordLog(store.records, trust_snapshots=False), store, stated).update(everything=True)
        return store.site.read("install.py").content.decode()

    assert "https://renamed.example" in script_after_moving_to("https://renamed.example")
    script_after_moving_to("https://renamed.example", stated="https://wheels.example")
    assert "https://wheels.example" in script_after_moving_to("https://again.example")
