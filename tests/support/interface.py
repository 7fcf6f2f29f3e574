"""What a program can see of wheelyard, in a form that can be compared with an earlier release's."""

import json
import sys
from pathlib import Path

import click

from support.builds import write_matrix
from support.commands import git_repository, run, wheelyard, write_files
from support.environments import PYTHON, make_environment, torch_wheel
from support.vendors import add_tensorrt_llm
from support.wheels import add_built_wheel, add_failure, empty_library, job_for, write_wheel
from wheelyard.cli import wheelyard as command_group

# Objects whose keys are names that the data chooses.
_NAMED_BY_DATA = {"recipes", "compiled_packages", "env", "config_settings"}


def flags(command=command_group, name="wheelyard"):
    """Each command, and each of its options with whether it takes a value."""
    found = [name]
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            found += [f"{name} {option}{'' if parameter.is_flag else ' VALUE'}" for option in parameter.opts]
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        found += flags(subcommand, f"{name} {subcommand_name}")
    return sorted(found)


def matrix_keys():
    schema = wheelyard("schema").ok().json
    return sorted({key for model in (schema, *schema["$defs"].values()) for key in model.get("properties", ())})


def sessions():
    """In the current folder, which holds a noxfile."""
    listed = run(sys.executable, "-m", "nox", "--list", "--json").ok().json
    return sorted(" ".join([session["session"], *session["tags"]]) for session in listed)


def key_paths(data, path):
    """The path to each value, with its JSON type."""
    if isinstance(data, dict):
        is_named_by_data = path.rpartition(".")[2] in _NAMED_BY_DATA
        items = [("*" if is_named_by_data else key, value) for key, value in data.items()]
        return {f"{path}: object"}.union(*(key_paths(value, f"{path}.{key}") for key, value in items))
    if isinstance(data, list):
        return {f"{path}: array"}.union(*(key_paths(value, f"{path}[]") for value in data))
    kinds = {bool: "boolean", int: "number", float: "number", str: "string", type(None): "null"}
    return {f"{path}: {kinds[type(data)]}"}


def json_keys(index):
    """Runs, in the current folder, each command that prints JSON and needs no compiler."""
    found = set()

    def record(command, *arguments):
        found.update(key_paths(wheelyard(command, *arguments, "--json").json, command))

    add_tensorrt_llm(index)
    write_files("folder", {"setup.py": ""})
    git_repository("repository", {"setup.py": ""})
    packages = {
        "demo": {"versions": ["1.0", "2.0"], "python": [PYTHON, "3.9", "3.14"]},
        "transformer-engine": {"versions": "2.9.0"},
        "from-folder": {"versions": "1.0", "source": {"path": "folder"}},
        "from-git": {"versions": "1.0", "source": {"git": "repository"}},
        "tensorrt-llm": {"versions": "1.2.1", "torch": "2.9", "source": {"wheels": index.url}},
    }
    write_matrix(Path(), packages, mirrors={"pypi": index.url})
    record("plan")
    record("build", "--package=tensorrt-llm")
    record("release", "--package=tensorrt-llm")

    first, second = (job_for(version=version, pythons=(PYTHON, "3.14")) for version in ("1.0", "2.0"))
    wheel = add_built_wheel("wheels", first)
    add_built_wheel("wheels", second)
    add_failure("wheels", first, first.cells[1])
    write_wheel("wheels", "unchecked-1.0-py3-none-any.whl")
    record("publish", "wheels")
    foreign = write_wheel("foreign", "other-1.0-cp312-cp312-linux_x86_64.whl", {"other/lib.so": empty_library()})
    record("adopt", foreign, "--cuda=13.0", "--torch=2.11", "--no-import")

    make_environment("env", torch_wheel("2.11.0", "13.0"))
    make_environment("cpu", torch_wheel("2.11.0+cpu", None))
    record("install", "demo", "--index=wheelhouse", "--python=env", "--dry-run")
    record("doctor", "--python=cpu")
    Path("log").write_text("Building wheel for demo\nModuleNotFoundError: No module named 'torch'\nerror: it failed\n")
    record("explain", "log", "--index=wheelhouse")

    record("yank", wheel.filename, "--reason=wrong")
    record("prune", "--yanked-days=0")
    record("yank", wheel.filename, "--undo")
    Path("wheelhouse/index.html").unlink()
    record("audit")
    record("index")
    for name in ("catalog.json", "catalog/demo.json", "cu130/torch2.11/simple/demo/index.json"):
        found.update(key_paths(json.loads(Path("wheelhouse", name).read_bytes()), name))
    return sorted(found)
