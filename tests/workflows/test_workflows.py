"""The real workflow files under act, against MinIO and the stand-in for GitHub. The first tests tell one story."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from unittest import mock

import pytest
import requests
from support.builds import (
    APP_PROJECT,
    BASE_PROJECT,
    KERNEL,
    MODULE,
    SMALL_TORCH_CELL,
    nvcc_setup,
    python_prefix,
    small_torch,
    small_torches,
    write_matrix,
)
from support.commands import git_repository, run, wheelyard, write_files
from support.github import TOKEN, GitHub
from support.minio import KEY, SECRET, client_for, minio_server, new_public_bucket
from support.servers import FakeIndex
from support.wheels import sdist_bytes, target_for

from wheelyard.environments.conda import conda_programs
from wheelyard.environments.torches import torch_releases
from wheelyard.environments.venvs import Venv
from wheelyard.model.urls import Mirrors
from wheelyard.sources.indexes import pypi_url
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

CONTEXT = Context(Cache.from_environment(), Mirrors())
INPUTS = ("name", "path", "pattern", "merge-multiple", "include-hidden-files", "ref", "subject-checksums")
OUTPUTS = {"artifact-id": {"value": "${{ steps.it.outputs.artifact-id }}"}}


def add_sdist(index, name, version, files):
    index.add(
        f"{name}-{version}.tar.gz", sdist_bytes(f"{name}-{version}", {key: dedent(text) for key, text in files.items()})
    )


def with_kernels(name, version, *kernels):
    sources = {f"{number}.cu": text for number, text in enumerate(kernels)} | {
        "module.cpp": MODULE.replace("demo", name)
    }
    return sources | {"setup.py": nvcc_setup(sorted(sources), name=name, options=f"version={version!r}")}


class Workflows:
    """A repository, and act to run its workflows."""

    def __init__(self, folder, index):
        self.folder, self.index = folder, index
        self.repository = folder / "repository"
        self.variables, self.secrets, self.runners_variables = {}, {}, {}
        self.act = conda_programs("act", ["act"], CONTEXT) / "act"

    def commit(self, packages, **keys):
        keys = small_torch() | keys
        keys["mirrors"]["pypi"] = self.index.url
        write_matrix(self.repository, packages, **{"python": ["3.11", "3.12"]} | keys)
        return git_repository(self.repository)

    def run(self, event, workflow, payload=None):
        artifacts = self.folder / "artifacts"
        shutil.rmtree(artifacts, ignore_errors=True)
        artifacts.mkdir()
        (self.folder / "event.json").write_text(json.dumps(payload or {}))
        command = [self.act, event, "-W", f".github/workflows/{workflow}", "-e", self.folder / "event.json"]
        command += [
            "-P",
            "ubuntu-24.04=-self-hosted",
            "--action-offline-mode",
            "--no-cache-server",
            "--use-new-action-cache",
        ]
        command += ["--container-daemon-socket=-", "--artifact-server-addr=127.0.0.1", "--cache-server-addr=127.0.0.1"]
        command += [f"--var={name}={value}" for name, value in self.variables.items()]
        command += [f"--env={name}={value}" for name, value in self.runners_variables.items()]
        command += [f"--secret={name}={value}" for name, value in self.secrets.items() if event != "pull_request"]
        env = {
            name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "GITHUB_", "XDG_"))
        } | {
            "HOME": str(self.folder / "home"),
            "ACT_DISABLE_VERSION_CHECK": "1",
            "DOCKER_HOST": f"unix://{self.folder}/no.sock",
            "WHEELYARD_PYTHON": sys.executable,
            "WHEELYARD_CACHE": str(CONTEXT.cache.root),
            # Inside each runner's own folder, so that objects arrive only as artifacts.
            "WHEELYARD_COMPILER_CACHE": "objects",
            "ARTIFACTS": str(artifacts),
            "REPOSITORY": str(self.repository),
        }
        done = subprocess.run(
            [*command, *self._stand_ins()],
            cwd=self.repository,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(done.stdout)
        self.artifacts = sorted(path.name for path in artifacts.iterdir())
        return done

    def _stand_ins(self):
        text = "".join(path.read_text() for path in self.repository.glob(".github/workflows/*.yml"))
        for action in set(re.findall(r"uses: ([\w-]+/[\w-]+@\w+)", text)):
            name = action.partition("/")[2].partition("@")[0]
            script = f'"$WHEELYARD_PYTHON" "{Path(__file__).with_name("stand_in.py")}" {name}'
            step = {"id": "it", "shell": "bash", "run": script, "env": {"WITH": "${{ toJSON(inputs) }}"}}
            runs = {"using": "composite", "steps": [step]}
            definition = json.dumps(
                {"name": name, "inputs": {key: {} for key in INPUTS}, "outputs": OUTPUTS, "runs": runs}
            )
            yield f"--local-repository={action}={write_files(self.folder / name, {'action.yml': definition})}"


class WorkflowsWithBucket(Workflows):
    def __init__(self, folder, minio, index):
        super().__init__(folder, index)
        self.minio, self.bucket = minio, new_public_bucket(client_for(minio))
        self.variables = {"WHEELYARD_STORE": f"s3://{self.bucket}", "AWS_ENDPOINT_URL": minio}
        self.secrets = {f"AWS_{kind}ACCESS_KEY_ID": KEY for kind in ("", "READ_")}
        self.secrets |= {f"AWS_{kind}SECRET_ACCESS_KEY": SECRET for kind in ("", "READ_")}

    def catalog(self, project):
        answer = client_for(self.minio).get_object(Bucket=self.bucket, Key=f"catalog/{project}.json")
        return json.load(answer["Body"])


def assert_installs(packages, index):
    with CONTEXT.cache.scratch() as scratch:
        venv = Venv.create(scratch / "env", python_prefix("3.12", CONTEXT) / "bin/python", CONTEXT)
        indexes = [pypi_url(Mirrors()), f"{small_torch()['mirrors']['torch']}/cu130"]
        mirrored = Context(Cache.from_environment(), Mirrors(**small_torch()["mirrors"]))
        torch = torch_releases(target_for(SMALL_TORCH_CELL), SMALL_TORCH_CELL, mirrored)[0]
        venv.install("installing torch", [torch.requirement, "pip"], indexes, CONTEXT)
        run(venv.python, "-m", "pip", "install", *packages, "--only-binary=:all:", "--index-url", index).ok()
        run(venv.python, "-c", f"import {', '.join(packages)}").ok()


PACKAGES = {
    "app": {"versions": "1.0", "python": "3.12"},
    "good": {"versions": "latest", "cpu_hours": 12},
    "base": {"versions": "1.0", "python": "3.12"},
    "broken": {"versions": "1.0", "python": "3.12"},
}


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with minio_server(tmp_path_factory.mktemp("minio")) as minio, FakeIndex() as index:
        index.fallback = pypi_url(Mirrors())
        add_sdist(index, "app", "1.0", APP_PROJECT)
        add_sdist(index, "base", "1.0", BASE_PROJECT)
        add_sdist(index, "good", "1.0", with_kernels("good", "1.0", KERNEL, "__global__ void other() {}"))
        add_sdist(index, "broken", "1.0", with_kernels("broken", "1.0", "#include <absent.h>"))
        yield minio, index


@pytest.fixture(scope="module")
def github(tmp_path_factory, services):
    github = WorkflowsWithBucket(tmp_path_factory.mktemp("github"), *services)
    wheelyard("init", "--github", "--matrix", github.repository / "matrix.yaml").ok()
    github.base = github.commit(PACKAGES)
    return github


def test_a_dry_run_by_hand_only_plans(github):
    done = github.run(
        "workflow_dispatch", "release.yml", {"inputs": {"package": "good", "python": "3.12", "dry_run": "true"}}
    )
    assert (done.returncode, github.artifacts) == (0, ["plan"])
    assert "1 job(s) to run" in done.stdout


def test_the_first_run_publishes_the_good_wheels_in_the_order_of_their_needs_and_the_failure(github):
    done = github.run("workflow_dispatch", "release.yml")
    assert done.returncode == 1
    assert [name for name in github.artifacts if "shard" in name] == [
        f"built-good-1.0-cu130torch2.10-x86_64.shard{shard}-wheels" for shard in (1, 2)
    ]
    wheels = github.catalog("good")["wheels"]
    assert [(wheel["cell"]["python"], wheel["cost"]["cuda_files_compiled"]) for wheel in wheels] == [
        ("3.11", 0),
        ("3.12", 0),
    ]
    (app,), (base,) = github.catalog("app")["wheels"], github.catalog("base")["wheels"]
    assert app["toolchain"]["built_with"] == base["filename"]
    assert "absent.h: No such file" in github.catalog("broken")["failures"][0]["error"]
    assert "4 wheel(s) published and 1 cell(s) failed" in done.stdout
    assert set((github.folder / "attested").read_text().splitlines()) == {
        f"{wheel['sha256']}  {wheel['filename']}" for wheel in [*wheels, app, base]
    }
    assert_installs(["good", "app"], f"{github.minio}/{github.bucket}/cu130/torch2.10/simple/")


def test_a_new_version_on_the_index_is_all_that_the_schedule_builds(github):
    add_sdist(github.index, "good", "1.1", with_kernels("good", "1.1", KERNEL))
    assert github.run("schedule", "release.yml").returncode == 0
    job = "good-1.1-cu130torch2.10-x86_64"
    assert github.artifacts == [f"built-{job}-wheels", f"needs-{job}", "plan"]  # it borrows the objects of 1.0
    assert [wheel["cell"]["version"] for wheel in github.catalog("good")["wheels"]] == ["1.0", "1.0", "1.1", "1.1"]


def test_a_run_with_nothing_missing_builds_nothing(github):
    assert (github.run("schedule", "release.yml").returncode, github.artifacts) == (0, ["plan"])


def test_a_pull_request_builds_one_cell_of_what_it_touches_and_publishes_nothing(github):
    add_sdist(github.index, "fresh", "2.0", with_kernels("fresh", "2.0", KERNEL))
    github.commit(PACKAGES | {"fresh": {"versions": "2.0"}})
    done = github.run("pull_request", "pull-request.yml", {"pull_request": {"base": {"sha": github.base}}})
    assert done.returncode == 0
    assert github.artifacts == ["built-fresh-2.0-cu130torch2.10-x86_64-wheels", "plan"]
    assert len(list(github.folder.glob("artifacts/*/*.whl"))) == 1
    assert "| 3.11 3.12 |" in done.stdout
    assert "Contents" not in client_for(github.minio).list_objects_v2(Bucket=github.bucket, Prefix="records/fresh")


def test_a_run_fills_one_cell_from_a_source_and_compiles_the_other(services, tmp_path):
    github = WorkflowsWithBucket(tmp_path, *services)
    wheelyard("init", "--github", "--matrix", github.repository / "matrix.yaml").ok()
    github.commit({"good": {"versions": "1.0"}}, python="3.12")
    wheelyard("build", "--matrix", github.repository / "matrix.yaml", "--out=elsewhere").ok()
    (wheel,) = Path("elsewhere").glob("*.whl")
    with FakeIndex() as source:
        source.add(wheel.name, wheel.read_bytes())
        github.commit({"good": {"versions": "1.0"}}, prebuilt=source.url)
        assert github.run("schedule", "release.yml").returncode == 0
    sources = {wheel["cell"]["python"]: wheel["source"].get("prebuilt") for wheel in github.catalog("good")["wheels"]}
    assert sources == {"3.11": None, "3.12": source.url}


def test_three_torches_compile_each_kernel_once_and_a_later_run_for_a_fourth_compiles_none(services, tmp_path):
    github = WorkflowsWithBucket(tmp_path, *services)
    wheelyard("init", "--github", "--matrix", github.repository / "matrix.yaml").ok()
    packages = {"good": {"versions": "1.0", "torch_free_kernels": True, "oldest_toolkit": True}}
    for torches in (["2.9", "2.10", "2.13"], ["2.9", "2.10", "2.13", "2.14"]):
        github.commit(packages, python="3.12", **small_torches(*torches))
        assert github.run("schedule", "release.yml").returncode == 0
        compiled = {
            wheel["cell"]["torch"]: wheel["cost"]["cuda_files_compiled"] for wheel in github.catalog("good")["wheels"]
        }
        assert compiled == dict.fromkeys(torches, 0) | {"2.13": 2}


def test_a_fork_with_no_secret_or_variable_serves_its_newest_two_torches_from_releases_and_pages(services, tmp_path):
    workflows = Workflows(tmp_path, services[1])
    wheelyard("init", "--github", "--matrix", workflows.repository / "matrix.yaml").ok()
    torches = small_torches("2.9", "2.10", "2.13")
    workflows.commit({"good": {"versions": "1.0"}}, python="3.12", arch=["x86_64", "aarch64"], **torches)
    with GitHub(tmp_path).serving() as github:
        fork = github.new_repository()
        workflows.secrets = {"GITHUB_TOKEN": TOKEN}  # this is how act is given the run's own token
        workflows.runners_variables = github.variables | {"GITHUB_REPOSITORY": fork.name}
        del workflows.runners_variables["GITHUB_TOKEN"]
        event = {"repository": {"private": False, "fork": True}}
        assert workflows.run("workflow_dispatch", "release.yml", event).returncode == 0
        assert sorted(fork.assets()) == ["objects-good", "wheels-good-cu130torch2.10", "wheels-good-cu132torch2.13"]
        assert_installs(["good"], f"{github.pages_url}/{fork.name}/cu130/torch2.10/simple/")

        with mock.patch.dict(os.environ, github.variables):
            wheelyard("yank", "--package=good", "--version=1.0", "--reason=wrong", "--store", fork.location).ok()
        assert (
            workflows.run("repository_dispatch", "pages.yml", event | {"action": fork.dispatches[-1]}).returncode == 0
        )
        assert (
            'data-yanked="wrong"' in requests.get(f"{github.pages_url}/{fork.name}/cu130/torch2.10/simple/good/").text
        )
