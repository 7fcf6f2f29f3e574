"""What `install` makes of a repository, an extra or an unusual file, before it compiles anything."""

import hashlib
from dataclasses import replace
from pathlib import Path

import pytest
from support.commands import WHEELYARD, git_repository, run, wheelyard, write_files
from support.environments import PYTHON, fake_gpu, main_index_variables, make_environment, torch_wheel, versions_in
from support.stores import publisher_for
from support.wheels import add_built_wheel, cell_with, job_for, sdist_bytes, write_wheel

from wheelyard.installer.requirement_files import read_requirements
from wheelyard.jobs.recipes import Recipe
from wheelyard.model.usage import Usage

SUBMODULES = {".gitmodules": '[submodule "a"]\n\tpath = submodules/raster\n[submodule "b"]\n\tpath = viewer'}


def extension(folder, name, version="1.0", more=""):
    setup = f"from torch.utils.cpp_extension import CUDAExtension\nsetup(name={name!r}, version={version!r}, {more})"
    return {f"{folder}/setup.py": setup}


@pytest.fixture(autouse=True)
def _environment(index, monkeypatch):
    for name, value in main_index_variables(index.url).items():
        monkeypatch.setenv(name, value)
    fake_gpu(monkeypatch, "bin", "No devices were found")
    make_environment("env", torch_wheel("2.11.0", "13.0"), pip=True)


def add_wheel(index, stem, **keys):
    wheel = write_wheel("w", f"{stem}-py3-none-any.whl", **keys)
    index.add(wheel.name, wheel.read_bytes())
    return wheel


def install(*arguments):
    return wheelyard("install", *arguments, "--python=env", "--gpu=9.0")


def dry_run(*arguments):
    return install(*arguments, "--build", "--dry-run", "--json")


def to_build(ran):
    return sorted(name.partition("-")[0] for name in ran.ok().json["built"])


@pytest.mark.parametrize("kind", ["folder", "git"])
def test_the_extensions_of_a_repository_are_found(kind):
    files = extension("models/ops", "attention") | extension("submodules/raster", "raster")
    files |= extension("submodules/raster/third_party/x", "vendored") | extension("examples/x", "example")
    git_repository("paper", files | {"pyproject.toml": "[tool.black]\nline-length = 99"})
    ran = dry_run("./paper" if kind == "folder" else f"git+{Path('paper').absolute().as_uri()}")
    assert to_build(ran) == ["attention", "raster"]
    assert "models/ops" in ran.stderr


def test_a_project_that_compiles_is_built_alone_and_its_other_extensions_are_offered():
    write_files("repo", extension(".", "main") | extension("projects/extra", "extra"))
    ran = dry_run("./repo")
    assert to_build(ran) == ["main"]
    assert "only if you name them: ./repo/projects/extra" in ran.stderr


def test_extensions_of_one_name_are_left_to_the_user():
    write_files("repo", extension("v1/ops", "ops") | extension("v2/ops", "ops"))
    assert "./repo/v1/ops and ./repo/v2/ops are each called ops" in dry_run("./repo").stderr


def test_an_empty_submodule_is_named_before_any_build():
    write_files("repo", SUBMODULES | {".git/HEAD": ""})
    for name in ("submodules/raster", "viewer"):
        Path("repo", name).mkdir(parents=True)
    for place in ("./repo", "./repo/submodules/raster"):
        ran = dry_run(place)
        assert ran.status == 2
        assert "repo/submodules/raster" in ran.stderr
        assert "git submodule update --init --recursive" in ran.stderr
    write_files("repo", extension("submodules/raster", "raster"))
    ran = dry_run("./repo")
    assert to_build(ran) == ["raster"]
    assert "the submodule repo/viewer is empty" in ran.stderr
    write_files("repo/submodules/raster", {".gitmodules": "path = glm"})
    Path("repo/submodules/raster/glm").mkdir()
    assert "the submodule repo/submodules/raster/glm is empty" in dry_run("./repo").stderr


def test_a_requirement_that_no_index_has_is_told_before_any_build():
    write_files(".", extension("tinyext", "tinyext") | {"absent.txt": "./tinyext\nkaolin==0.17.0"})
    ran = dry_run("-r", "absent.txt")
    assert ran.status == 1
    assert "kaolin" in ran.stderr.splitlines()[-1]


def test_a_file_that_takes_no_index_is_installed_from_its_folder(index):
    write_wheel("wheels", "tinypure-1-py3-none-any.whl")
    write_files(".", {"no-index.txt": "--no-index\n--find-links wheels\ntinypure"})
    install("-r", "no-index.txt").ok()
    assert (versions_in("env"), index.requests) == (["tinypure-1", "torch-2.11.0"], [])


def test_pips_own_configuration_names_the_index(index, monkeypatch):
    wheel = write_wheel("w", "tinypure-1-py3-none-any.whl")
    index.add(wheel.name, wheel.read_bytes(), folder="mirror/simple")
    write_files(".", {"pip.conf": f"[global]\nindex-url = {index.root}/mirror/simple", "mirror.txt": "tinypure"})
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    install("-r", "mirror.txt").ok()
    assert "tinypure-1" in versions_in("env")


def test_a_source_with_a_releases_version_is_told_the_quicker_way(index):
    stem = "transformer_engine_torch-2.12.0"
    index.add(f"{stem}.tar.gz", sdist_bytes(stem, extension(".", "transformer_engine_torch")))
    for version, is_release in [("2.12.0", True), ("2.13.0.dev0", False)]:
        git_repository(version, extension(".", "transformer_engine", version))
        ran = dry_run(f"git+{Path(version).absolute().as_uri()}@main")
        assert to_build(ran) == ["transformer_engine"]
        assert ("wheelyard install 'transformer-engine[pytorch]==2.12.0' --build" in ran.stderr) == is_release


@pytest.mark.parametrize("other", [[], ["einops"]])
def test_an_extra_that_cannot_be_served_is_refused_by_name(index, tmp_path, other):
    job = replace(
        job_for(cell_with(package="meta", python=PYTHON)), recipe=Recipe("meta-torch", Usage("meta[pytorch]"))
    )
    record = add_built_wheel("built", job, requires=["torch==2.11.*"])
    publisher = publisher_for(tmp_path / "store")
    publisher.add_wheel(Path("built", record.filename), record)
    publisher.pages.update()
    extras = {"pytorch": "meta-torch", "jax": "meta-jax", "tools": "einops"}
    requires = [f'{name}; extra == "{extra}"' for extra, name in extras.items()]
    add_wheel(index, "meta-1.0", requires=requires, headers="".join(f"Provides-Extra: {extra}\n" for extra in extras))
    add_wheel(index, "einops-1")
    index.add("meta_jax-1.0.tar.gz", sdist_bytes("meta_jax-1.0", extension(".", "meta_jax")))
    install("meta[tools]", *other, "--index=store", "--dry-run").ok()
    assert "the extra [jax] of meta cannot be" in install("meta[jax]", *other, "--index=store", "--dry-run").stderr


def test_requirements_may_come_through_a_pipe(index):
    add_wheel(index, "einops-1")
    run("sh", "-c", 'echo einops | "$@"', "sh", *WHEELYARD, "install", "-r", "/dev/stdin", "--python=env").ok()
    assert "einops-1" in versions_in("env")


@pytest.mark.parametrize("filename", ["demo-1.0+cu130torch2.11-py3-none-linux_x86_64.whl", "demo-1.0-py3-none-any.whl"])
def test_what_a_plain_index_lists_never_comes_from_pypi(index, filename):
    add_wheel(index, "demo-9.0")
    wheel = write_wheel("w", filename)
    index.add(wheel.name, wheel.read_bytes(), folder="ours")
    install("demo", f"--index={index.root}/ours")
    assert versions_in("env") == (["demo-1.0"] if "any" in filename else []) + ["torch-2.11.0"]
    assert not [path for path, _ in index.requests if path.startswith("/simple/demo")]


def test_a_stores_project_is_not_looked_for_on_pypi_and_replaces_a_wheel_of_its_own_name(index, tmp_path, monkeypatch):
    monkeypatch.delenv("WHEELYARD_PREBUILT")
    job = job_for(cell_with(python=PYTHON))
    record = add_built_wheel("built", job, marker="ours", requires=["torch==2.11.*"])
    publisher = publisher_for(tmp_path / "store")
    publisher.add_wheel(Path("built", record.filename), record)
    publisher.pages.update()
    assert install("demo>1", "--index=store").status == 1
    assert not index.requests
    add_built_wheel("local", job, marker="edited")
    make_environment("other", torch_wheel("2.11.0", "13.0"), Path("local", record.filename))
    wheelyard("install", "demo", "--index=store", "--python=other").ok()
    assert run("other/bin/python", "-c", "import demo; print(demo.MARKER)").stdout == "ours\n"


def test_an_environment_file_installs_its_pip_list(index):
    add_wheel(index, "einops-1")
    write_wheel("project/wheels", "local-1-py3-none-any.whl")
    text = "dependencies:\n  - python=3.11\n  - pip:\n    - -r more.txt\n    - ./wheels/local-1-py3-none-any.whl"
    write_files("project", {"environment.yml": text, "more.txt": "einops"})
    assert "leaves 1 package to conda" in install("-r", "project/environment.yml").ok().stderr
    assert versions_in("env") == ["einops-1", "local-1", "torch-2.11.0"]


@pytest.mark.parametrize("has_pip", [True, False])
def test_a_pylock_installs_its_default_groups_by_their_hashes(index, has_pip):
    make_environment("other", pip=has_pip)

    def package(name, marker, sha256=None):
        wheel = add_wheel(index, f"{name}-1")
        sha256 = sha256 or hashlib.sha256(wheel.read_bytes()).hexdigest()
        file = f'{{url = "{index.root}/{wheel.name}", hashes = {{sha256 = "{sha256}"}}}}'
        return f'[[packages]]\nname = "{name}"\nversion = "1"\nmarker = "{marker}"\nwheels = [{file}]\n'

    head = 'lock-version = "1.0"\ncreated-by = "tests"\nextras = ["x"]\ndefault-groups = ["main"]\n'
    head += "[tool.pdm]\n" + package("optional", "'x' in extras") + package("mac", "sys_platform == 'darwin'")
    command = ["install", "-r", "pylock.toml", "--python=other"]
    Path("pylock.toml").write_text(head + package("einops", "'main' in dependency_groups", "0" * 64))
    assert (wheelyard(*command).status, versions_in("other")) == (1, [])
    Path("pylock.toml").write_text(head + package("einops", "'main' in dependency_groups"))
    wheelyard(*command).ok()
    assert versions_in("other") == ["einops-1"]


@pytest.mark.parametrize(("name", "instead"), [("uv.lock", "uv export"), ("pyproject.toml", "name its folder")])
def test_a_file_that_only_init_reads_gets_one_line(name, instead):
    (line,) = install("-r", write_files(".", {name: "version = 1"}) / name).stderr.splitlines()
    assert instead in line


def test_pips_rarer_ways_are_read_as_pip_reads_them():
    write_files(".", {"limits.txt": "a<2\n-r needed.txt", "needed.txt": "b", "by-url.txt": "c"})
    text = "# -*- coding: latin-1 -*-\n# Zoë\n--index x\n--extra-index y\n--pypi-url z\n--only-final :all:\n"
    Path("r.txt").write_text(f"{text}-c limits.txt\n-r {Path('by-url.txt').absolute().as_uri()}", "latin-1")
    found = read_requirements([Path("r.txt")])
    assert found.options == [
        *[("--index-url", "x"), ("--extra-index-url", "y"), ("--index-url", "z"), ("--only-final", ":all:")]
    ]
    assert ([line.name for line in found.lines], [line.name for line in found.constraints]) == (["b", "c"], ["a"])
