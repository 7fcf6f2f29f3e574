"""`install -r`, and what `--build` does before it compiles."""

import hashlib
from dataclasses import replace
from pathlib import Path

import pytest
from support.commands import git_repository, run, wheelyard, write_files
from support.environments import PYTHON, fake_gpu, main_index_variables, make_environment, torch_wheel, versions_in
from support.stores import publisher_for
from support.wheels import add_built_wheel, cell_with, job_for, sdist_bytes, write_wheel

from wheelyard.jobs.sources import FolderSource, GitSource, SdistSource
from wheelyard.sources.folders import folder_digest

CUDA_SETUP = {"setup.py": "from torch.utils.cpp_extension import CUDAExtension\nsetup(name='kernels', version='3')"}
PURE_BACKEND = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
    "backend.py": "import shutil\ndef build_wheel(out, *a, **k):\n shutil.copy(NAME, out)\n return NAME\n"
    "NAME = 'pure-1.0-py3-none-any.whl'",
}
SDIST_HASH = "5" * 64


@pytest.fixture(autouse=True)
def _indexes(tmp_path, index, monkeypatch):
    publisher = publisher_for(tmp_path / "store")
    for version in ("1.0", "2.0"):
        job = job_for(cell_with(python=PYTHON, version=version))
        record = add_built_wheel("built", job, requires=["torch==2.11.*", "einops"])
        publisher.add_wheel(Path("built", record.filename), replace(record, source={"sha256": SDIST_HASH}))
    publisher.pages.update()
    wheels = [torch_wheel(version, "13.0") for version in ("2.11.0", "2.12.0")]
    wheels += [write_wheel("w", f"einops-{version}-py3-none-any.whl") for version in ("1", "2")]
    wheels.append(write_wheel("w", "app-1-py3-none-any.whl", requires=["demo", "torch"]))
    wheels.append(write_wheel("w", "greedy-1-py3-none-any.whl", requires=["torch>=2.12"]))
    wheels.append(write_wheel("w", "indirect-1-py3-none-any.whl", requires=["flash-attn"]))
    for wheel in wheels:
        index.add(wheel.name, wheel.read_bytes())
    pure = write_wheel("w", "pure-1.0-py3-none-any.whl")
    index.add("pure-1.0.tar.gz", sdist_bytes("pure-1.0", PURE_BACKEND | {pure.name: pure.read_bytes()}))
    for name in ("kernels-1.0", "kernels-2.0", "flash_attn-2.8.3", "demo-3.0"):
        index.add(f"{name}.tar.gz", sdist_bytes(name, CUDA_SETUP))
    for name, value in main_index_variables(index.url).items():
        monkeypatch.setenv(name, value)
    fake_gpu(monkeypatch, "bin", "No devices were found")


@pytest.fixture(params=[True, False], ids=["pip", "uv"])
def env(request):
    make_environment("env", torch_wheel("2.11.0", "13.0"), pip=request.param)


def install(text, *options):
    write_files(".", {"requirements.txt": text})
    return wheelyard("install", "-r", "requirements.txt", "--index=store", "--python=env", *options)


def hash_of(name):
    return hashlib.sha256(Path("w", f"{name}-py3-none-any.whl").read_bytes()).hexdigest()


def test_the_index_gives_what_needs_compiling_and_the_installer_the_rest(env, index):
    write_files(".", {"more/base.txt": "-c limits.txt\npure", "more/limits.txt": "demo<2\neinops==1\ntorch==2.12.0"})
    text = f"""
        --index-url {index.url}
        torch==2.12.0
        nvidia-cudnn-cu13==9.0
        -r more/base.txt
        Demo  # ours
        app
        kernels ; sys_platform == "win32"
    """
    ran = install(text).ok()
    assert versions_in("env") == ["app-1", "demo-1.0+cu130torch2.11", "einops-1", "pure-1.0", "torch-2.11.0"]
    assert "requirements.txt:2 asks for torch==2.12.0, but torch 2.11.0 stays" in ran.stderr


def test_hashes_are_checked_against_the_sdist_that_our_wheel_is_from(env):
    def text(demo, einops):
        return f"""
            app==1 --hash=sha256:{hash_of("app-1")}
            demo==1.0 \\
                --hash=sha256:{demo}
            einops==1 --hash=sha256:{einops}
            torch==2.11.0 --hash=sha256:{"0" * 64}
        """

    assert "nor its sdist has a hash that is listed" in install(text("0" * 64, hash_of("einops-1"))).stderr
    assert versions_in("env") == ["torch-2.11.0"]
    assert install(text(SDIST_HASH, "0" * 64)).status == 1
    assert "einops-1" not in versions_in("env")
    install(text(SDIST_HASH, hash_of("einops-1"))).ok()
    assert versions_in("env") == ["app-1", "demo-1.0+cu130torch2.11", "einops-1", "torch-2.11.0"]


@pytest.mark.parametrize("other", ["greedy", "indirect"])
def test_no_other_requirement_replaces_torch_or_starts_a_compile(env, other, index):
    assert install(f"demo\n{other}").status == 1
    assert versions_in("env") == ["torch-2.11.0"]
    assert not [path for path, _ in index.requests if path.endswith(".tar.gz")]


def test_pip_constraint_holds_for_uv_too(env, monkeypatch):
    write_files(".", {"constraint.txt": 'einops==1\ndemo!=2.0\ndemo==2.0; python_version < "3"'})
    monkeypatch.setenv("PIP_CONSTRAINT", "constraint.txt")
    wheelyard("install", "demo", "--index=store", "--python=env").ok()
    assert versions_in("env") == ["demo-1.0+cu130torch2.11", "einops-1", "torch-2.11.0"]


def test_with_no_torch_the_files_own_goes_first():
    make_environment("env")
    install("demo\ntorch==2.11.0").ok()
    assert versions_in("env") == ["demo-2.0+cu130torch2.11", "einops-2", "torch-2.11.0"]


def test_a_file_with_nothing_to_compile_needs_no_index_or_torch():
    make_environment("env")
    write_files(".", {"requirements.txt": "einops"})
    assert wheelyard("install", "-r", "requirements.txt", "--python=env", "--json").ok().json["others"] == ["einops"]
    assert versions_in("env") == ["einops-2"]


@pytest.mark.parametrize("kind", ["git", "folder"])
def test_a_source_is_taken_from_the_index_only_if_the_wheel_was_built_from_it(kind, tmp_path):
    make_environment("env", torch_wheel("2.11.0", "13.0"))
    commit = git_repository(tmp_path / "repo", CUDA_SETUP)
    line, source = f"git+{tmp_path.as_uri()}/repo", GitSource("repo", commit=commit)
    if kind == "folder":
        line, source = "./repo", FolderSource("repo", digest=folder_digest(Path("repo")))
    publisher = publisher_for(tmp_path / "store")
    for version, built_from in [("4", SdistSource()), ("3", source)]:
        job = replace(job_for(cell_with(package="kernels", python=PYTHON, version=version)), source=built_from)
        record = add_built_wheel("built", job, requires=["torch==2.11.*"])
        publisher.add_wheel(Path("built", record.filename), record)
        publisher.pages.update()
        if version == "4":
            assert "the index has kernels, but not built from" in install(line).stderr
    install(line).ok()
    assert versions_in("env") == ["kernels-3+cu130torch2.11", "torch-2.11.0"]


class TestBeforeCompiling:
    @pytest.fixture(autouse=True)
    def _environment(self):
        make_environment("env", torch_wheel("2.11.0", "13.0"))
        write_files("folder", CUDA_SETUP)

    @pytest.mark.parametrize("line", ["kernels", "demo==3.0", "./folder", "flash-attn"])
    def test_what_the_index_lacks_is_not_built_unasked(self, line):
        ran = install(f"einops\n{line}")
        assert (ran.status, versions_in("env")) == (1, ["torch-2.11.0"])
        assert "requirements.txt:2: " in ran.stderr
        assert "Add --build" in ran.stderr

    def test_a_wheel_that_fits_needs_no_gpu_and_a_build_asks_for_one(self):
        assert install("demo", "--build", "--json").ok().json["built"] == []
        ran = install("kernels", "--build")
        assert ran.status == 2
        assert "--gpu H100" in ran.stderr

    @pytest.mark.parametrize(
        ("line", "version"),
        [("kernels", "2.0"), ("kernels<2", "1.0"), ("kernels==1.0+pt21cu121", "1.0"), ("-e folder", "3")],
    )
    def test_a_dry_run_gives_the_version_the_gpus_and_the_cost(self, line, version):
        ran = install(f"demo\n{line}", "--build", "--dry-run", "--gpu=A10,H100", "--cores=1").ok()
        assert (
            f"kernels {version} will be built for torch 2.11.0, CUDA 13.0, Python {PYTHON} and GPU 8.6, 9.0"
            in ran.stdout
        )
        assert "guessed to take 1 minute on 1 core" in ran.stdout
        assert "Would install demo-2.0+cu130torch2.11-" in ran.stdout
        assert versions_in("env") == ["torch-2.11.0"]

    @pytest.mark.parametrize(
        ("line", "gpu", "message"),
        [
            ("kernels", "V100", "torch's CUDA 13.0 has no code for GPU 7.0"),
            ("flash-attn", "T4", "GPU target 7.5 is outside the package's >=8.0"),
            ("flash-attn==2.8.4", "H100", "requirements.txt:1: flash-attn has no sdist of version 2.8.4"),
            (f"kernels==1.0 --hash=sha256:{SDIST_HASH}", "H100", "has none of the hashes"),
            ("./nowhere", "H100", "there is no"),
        ],
    )
    def test_what_cannot_be_built_is_said_first(self, line, gpu, message):
        assert message in install(line, "--build", "--gpu", gpu).stderr

    def test_a_folder_needs_build_and_a_package_needs_somewhere_to_come_from(self):
        assert "Add --build" in wheelyard("install", "./folder", "--index=store", "--python=env").stderr
        assert "no prebuilt wheel fits" in wheelyard("install", "demo", "--python=env").stderr
        assert "has no -r, --build" in run("env/bin/python", "store/install.py", "demo", "--build").stderr


def test_pypis_own_wheel_of_a_package_with_a_recipe_serves_where_none_can_be_built(index):
    make_environment("env", torch_wheel("2.11.0", "13.0"))
    for name in ("gsplat-1.5.3", "xformers-0.0.36"):
        wheel = write_wheel("w", f"{name}-py3-none-any.whl")
        index.add(wheel.name, wheel.read_bytes())
    assert install("gsplat", "--dry-run", "--json").ok().json["others"] == ["gsplat"]
    assert install("xformers", "--build", "--dry-run", "--json").ok().json["others"] == ["xformers"]
