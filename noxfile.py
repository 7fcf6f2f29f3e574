"""Run these with scripts/nox, which sets up the environment that they share."""

import json
import platform
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import nox

from wheelyard.ci import add_sessions
from wheelyard.config.keys import matrix_schema
from wheelyard.environments.conda import conda_environment, conda_programs, solve
from wheelyard.environments.venvs import Venv
from wheelyard.model.channels import Channel, TorchRelease
from wheelyard.model.platforms import known_platforms
from wheelyard.model.urls import Mirrors
from wheelyard.plan.conda_lock import lockable_environments, write_lock
from wheelyard.plan.resolution import Targets
from wheelyard.sources.indexes import pypi_url
from wheelyard.store.kinds import open_store
from wheelyard.store.serving import serving_privately
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

nox.options.default_venv_backend = "none"
WHEELYARD = (sys.executable, "-m", "wheelyard")
QUICKSTART = ".nox/quickstart"
CONTEXT = Context(Cache.from_environment(), Mirrors())


@nox.session
def tests(session: nox.Session) -> None:
    """Run the unit tests on every core, or else the tests whose paths follow `--`."""
    session.run(sys.executable, "-m", "pytest", "--numprocesses=auto", *session.posargs)


@nox.session
def integration(session: nox.Session) -> None:
    """Test with real servers, and with the real toolchain, torch, pip and uv."""
    options = ["--numprocesses=2", "--dist=loadfile"]  # each worker's builds use every core
    session.run(sys.executable, "-m", "pytest", *options, "tests/real", "tests/stores", *session.posargs)


@nox.session(default=False)
def trials(session: nox.Session) -> None:
    """Follow the tutorial, build with CMake and meson, and shard, stop and damage real builds."""
    session.run(sys.executable, "-m", "pytest", "tests/trials", *session.posargs)


@nox.session(default=False)
def repositories(session: nox.Session) -> None:
    """Run the tests that every store must pass on a real Gitea and on the stand-in for GitHub."""
    options = ["--numprocesses=2", "--stores=gitea,github", "-k", "gitea or github"]
    session.run(sys.executable, "-m", "pytest", *options, "tests/stores", *session.posargs)


@nox.session
def workflows(session: nox.Session) -> None:
    """Run the real workflow files under act, against MinIO."""
    session.run(sys.executable, "-m", "pytest", "tests/workflows", *session.posargs)


@nox.session
def containers(session: nox.Session) -> None:
    """Test the cibuildwheel builder. Needs podman."""
    session.run(sys.executable, "-m", "pytest", "tests/containers", *session.posargs)


@nox.session
def site(session: nox.Session) -> None:
    """Drive the site in a browser, and run the commands that it gives. Needs Chromium, curl, zsh and podman."""
    session.run(sys.executable, "-m", "pytest", "tests/site", *session.posargs)


@nox.session(default=False)
def recipes(session: nox.Session) -> None:
    """Try the recipes' patches on the real sdists and torches."""
    session.run(sys.executable, "-m", "pytest", "tests/recipes", *session.posargs)


@nox.session(default=False)
def torches(session: nox.Session) -> None:
    """Change the real torch under an installed wheel, and follow what its import then says."""
    session.run(sys.executable, "-m", "pytest", "tests/torches", *session.posargs)


@nox.session(default=False)
def arm(session: nox.Session) -> None:
    """Repair, check, publish and install a cross-compiled Arm wheel, with PyPI's Arm torch under qemu."""
    session.run(sys.executable, "-m", "pytest", "tests/arm", *session.posargs)


@nox.session(default=False)
def sweep(session: nox.Session) -> None:
    """Build or probe every recipe's corners. It takes hours, and goes on where it was stopped; see `-- --help`."""
    session.run(sys.executable, "tests/recipes/sweep.py", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types, the one-way flow of imports, and our workflows and those that `init` writes."""
    session.run("ruff", "check", ".", "scripts/nox")
    session.run("ruff", "format", "--check", ".", "scripts/nox")
    session.run("mypy")
    session.run("lint-imports", "--no-logo")
    linters = conda_programs("actionlint", ["actionlint", "shellcheck"], CONTEXT)
    with tempfile.TemporaryDirectory() as starter:
        session.run(*WHEELYARD, "init", "--github", "--matrix", Path(starter, "matrix.yaml"), silent=True)
        session.run("git", "init", "--quiet", starter, external=True)  # actionlint looks for the repository's top
        for root in (Path(), Path(starter)):
            files = sorted(root.glob(".github/workflows/*.yml"))
            session.run(linters / "actionlint", "-shellcheck", linters / "shellcheck", *files, external=True)
            session.run("zizmor", "--offline", "--quiet", *files)
            session.run("check-jsonschema", "--builtin-schema=vendor.github-workflows", *files)


@nox.session(default=False)
def docs(session: nox.Session) -> None:
    """Write the matrix's JSON Schema, and the references of commands and keys."""
    Path("matrix.schema.json").write_text(matrix_schema() + "\n", encoding="utf-8")
    session.run(sys.executable, "docs/generate_reference.py")


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Run benchmarks by name; `-- --help` lists them."""
    env = {"PYTHONPATH": "tests", "PYTHONDONTWRITEBYTECODE": None}  # what pip installs has its bytecode
    session.run(sys.executable, "-m", "benchmarks", *session.posargs, env=env)


@nox.session(default=False)
def pins(session: nox.Session) -> None:
    """Move the Python pins and the conda lock to the newest releases. `-- python` or `-- conda` moves only one."""
    if "conda" not in session.posargs:
        options = ["--upgrade", "--universal", "--python-version=3.11", "--no-annotate", "--no-header", "--quiet"]
        session.run("uv", "pip", "compile", *options, "--extra=dev", "pyproject.toml", "-o", "scripts/constraints.txt")
    if "python" not in session.posargs:
        wanted = lockable_environments(known_platforms())
        with tempfile.TemporaryDirectory() as empty:  # the cache would give its earlier answers
            answers = solve(wanted, replace(CONTEXT, cache=replace(CONTEXT.cache, root=Path(empty))))
        write_lock(answer for answer in answers if not isinstance(answer, str))
        for spec, answer in zip(wanted, answers, strict=True):
            if isinstance(answer, str):
                session.warn(f"{spec.name} for {spec.subdir} was not moved: {' '.join(answer.split())[:200]}")


@nox.session(default=False)
def quickstart(session: nox.Session) -> None:
    """Build TransformerEngine, publish it to a folder, serve that, install it with pip and import it."""
    folder = Path(QUICKSTART).resolve()
    matrix = folder / "matrix.yaml"
    if not matrix.exists():
        session.run(*WHEELYARD, "init", "--matrix", matrix)
    session.run(*WHEELYARD, "release", "--matrix", matrix, "--retry-failed")
    summary = session.run(*WHEELYARD, "release", "--matrix", matrix, "--json", silent=True, stderr=None, log=False)
    (install,) = json.loads(str(summary))["install"]

    session.log("Making a new environment with torch, as a user would have")
    shutil.rmtree(folder / "env", ignore_errors=True)
    python = (
        Targets(known_platforms())
        .resolve(Channel("13.0", TorchRelease("2.11")), platform.machine(), ["3.12"])
        .python("3.12")
    )
    venv = Venv.create(folder / "env", conda_environment(python, CONTEXT).prefix / "bin/python", CONTEXT)
    venv.install("installing torch", ["pip", "torch==2.11.*"], [pypi_url(CONTEXT.mirrors)], CONTEXT)

    session.log("Installing the wheel with that command")
    store = folder / "wheelhouse"
    with serving_privately(open_store(str(store))) as url:
        command = install["command"].replace(store.as_uri(), url)
        session.run("sh", "-c", f'. "$0/bin/activate" && {command}', venv.root, external=True, silent=True, log=False)
    greeting = "import torch, transformer_engine.pytorch as te; print('Imported', te.Linear, 'with', torch.__version__)"
    session.run(venv.python, "-c", greeting, external=True, log=False)
    session.log(f"The matrix, the store and the environment are in {folder}")
    session.log(f"To see the site: .nox/wheelyard/bin/wheelyard serve --store {QUICKSTART}/wheelhouse")
    session.log("To build an extension of your own, go on with docs/tutorial.md")


add_sessions("matrix.yaml")
