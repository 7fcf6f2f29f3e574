"""A small CUDA extension, from matrix.yaml to pip and uv."""

import shutil
from types import SimpleNamespace

import pytest
from support.builds import TINY_KERNELS, extracted_library, write_matrix
from support.commands import REPOSITORY, WHEELYARD, run, wheelyard, write_files
from support.environments import fake_gpu
from support.servers import serving, serving_plainly
from uv import find_uv_bin

from wheelyard.binaries.elf import read_elf

USE = "import tiny_kernels, torch; print(tiny_kernels.scale(torch.ones(2), 3.0).tolist(), tiny_kernels.waited())"
GPUS = ["8.0", "9.0a", "10.0f", "12.0+PTX"]


def matrix_in(folder, probe=True, **keys):
    shutil.copytree(TINY_KERNELS, folder / "source")
    package = {"versions": "1.2", "source": {"path": "source"}, "unity": True, "smoke": "source/smoke.py"}
    return write_matrix(folder, {"tiny-kernels": package | {"probe": probe}}, gpus=GPUS, **keys)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release é")
    matrix = matrix_in(folder, python=["3.11", "3.12"])
    summary = wheelyard("release", "--matrix", matrix, "--json").ok().json
    store = folder / "wheelhouse"
    record = summary["built"][1]
    wheel = store / "files" / record["sha256"] / record["filename"]
    return SimpleNamespace(matrix=matrix, summary=summary, store=store, record=record, wheel=wheel)


def test_the_record_describes_the_wheel(released):
    record = released.record
    assert record["filename"] == "tiny_kernels-1.2+cu130torch2.11-cp312-cp312-manylinux_2_28_x86_64.whl"
    assert record["gpu_code"] == {"cubins": ["8.0", "9.0a", "10.0f", "12.0"], "ptx": ["12.0"]}
    assert record["toolchain"]["nvcc"].startswith("13.0.")
    assert {"import", "symbols", "own-cuda"} <= set(record["checks"])
    assert record["notes"] == []


def test_the_second_python_compiles_no_cuda_file(released):
    assert [wheel["cost"]["cuda_files_compiled"] for wheel in released.summary["built"]] == [1, 0]


def test_the_library_has_nothing_of_the_builder(released, context, toolchain, tmp_path):
    library = extracted_library(released.wheel, tmp_path)
    assert "$ORIGIN/../torch/lib" in read_elf(library).rpath
    assert str(context.cache.root).encode() not in library.read_bytes()
    sections = run(toolchain.program("readelf"), "--sections", library).ok().stdout
    assert ".nv_fatbin" in sections
    assert ".debug" not in sections
    assert ".symtab" not in sections


def test_the_printed_pip_command_works(released, users_venv):
    with serving(released.store) as url:
        command = released.summary["install"][0]["command"].replace(released.store.as_uri(), url)
        run("sh", "-c", f'. "$0/bin/activate" && {command}', users_venv.root).ok()
    assert run(users_venv.python, "-c", USE).ok().stdout == "[3.0, 3.0] 9\n"


def test_the_stores_script_installs_it(released, users_venv):
    with serving_plainly(released.store) as url:
        ran = run(users_venv.python, released.store / "install.py", "tiny-kernels", "--index", url)
    assert "Installed and imported tiny_kernels-1.2+cu130torch2.11-cp312" in ran.ok().stdout
    assert run(users_venv.python, "-c", USE).ok().stdout == "[3.0, 3.0] 9\n"


def test_uv_installs_it(released, users_venv):
    with serving(released.store) as url:
        index = f"{url}/cu130/torch2.11/simple/"
        run(find_uv_bin(), "pip", "install", "-p", users_venv.python, "tiny-kernels", "--index", index).ok()
    assert run(users_venv.python, "-c", USE).ok().stdout == "[3.0, 3.0] 9\n"


def test_install_and_doctor(released, users_venv, monkeypatch, tmp_path):
    environment = ["--python", users_venv.python]
    fake_gpu(monkeypatch, tmp_path, "580.65.06, 8.6, NVIDIA A10")
    with serving(released.store) as url:
        assert (
            "Installed and imported" in wheelyard("install", "tiny_kernels", "--index", url, *environment).ok().stdout
        )
    assert not [
        finding
        for finding in wheelyard("doctor", *environment, "--json").json["findings"]
        if "tiny" in finding["subject"]
    ]

    fake_gpu(monkeypatch, tmp_path, "580.65.06, 7.5, Tesla T4")
    library = next(users_venv.site_packages.glob("tiny_kernels/*.so"))
    of_another_torch = library.read_bytes().replace(b"_ZN5torch7LibraryC1", b"_ZN5torch7LibrarxC1")
    library.unlink()
    library.write_bytes(of_another_torch)
    report = wheelyard("doctor", *environment).stdout
    assert "it needs _ZN5torch7LibrarxC1" in report
    assert "it has no code for the Tesla T4 (7.5)" in report


def test_a_second_release_builds_nothing_and_still_gives_the_command(released):
    again = wheelyard("release", "--matrix", released.matrix, "--json").ok().json
    assert (again["built"], again["install"]) == ([], released.summary["install"])


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory, context):
    """From a plan saved in another checkout, with no platform table, lock or probe, and an empty compiler cache."""
    first, folder = tmp_path_factory.mktemp("planned"), tmp_path_factory.mktemp("moved") / "else where"
    matrix = matrix_in(first, probe=False)
    (first / "plan.json").write_text(wheelyard("plan", "--matrix", matrix, "--json").ok().stdout)
    first.rename(folder)
    emptied = folder.with_name("emptied")
    shutil.copytree(REPOSITORY / "src/wheelyard", emptied / "wheelyard")
    write_files(emptied / "wheelyard", {"model/platforms.toml": "", "plan/conda-lock.json": ""})
    with context.cache.scratch() as scratch, pytest.MonkeyPatch.context() as patch:
        other = scratch / "another caché" / "wheelyard-cache"
        other.mkdir(parents=True)
        for downloads in ("conda", "uv", "downloads"):
            (other / downloads).symlink_to(context.cache.root / downloads)
        patch.setenv("WHEELYARD_CACHE", str(other.parent))
        patch.delenv("WHEELYARD_COMPILER_CACHE")
        job = ["--plan", folder / "plan.json", "--job", "tiny-kernels-1.2-cu130torch2.11-x86_64"]
        patch.setenv("PYTHONPATH", str(emptied))
        assert run(*WHEELYARD, "plan", cwd=folder).status != 0
        (record,) = run(*WHEELYARD, "build", *job, "--json", "--cores=1", cwd=folder).ok().json["built"]
        (folder / "main.c").write_text("int main() {}")
        program = run(next(other.glob("environments/cuda*/bin/*-gnu-gcc")), folder / "main.c", "-o", folder / "main")
    return SimpleNamespace(folder=folder, job=job, record=record, program=program)


def test_the_same_inputs_give_the_same_bytes(released, rebuilt):
    assert rebuilt.record["cost"]["files_from_cache"] == 0
    assert rebuilt.record["sha256"] == released.record["sha256"]


def test_a_toolchain_in_a_folder_with_a_space_links_programs_as_cmake_needs(rebuilt):
    rebuilt.program.ok()


def test_a_built_folder_is_published_from_the_plan_alone(rebuilt, tmp_path):
    ran = wheelyard("publish", rebuilt.folder / "built", *rebuilt.job, "--store", tmp_path / "store", "--json")
    assert [wheel["result"] for wheel in ran.ok().json["published"]] == ["published"]


def test_gpu_test_passes_nothing_without_a_gpu_or_on_another_build(rebuilt, users_venv, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    built = rebuilt.folder / "built"
    command = ["gpu-test", built, "--matrix", rebuilt.folder / "matrix.yaml", "--python", users_venv.python]
    assert "it is not installed" in wheelyard(*command).stderr
    run(find_uv_bin(), "pip", "install", "-p", users_venv.python, built / rebuilt.record["filename"]).ok()
    ran = wheelyard(*command)
    assert ran.status == 1
    assert "no NVIDIA GPU was found" in ran.stderr

    (users_venv.site_packages / "tiny_kernels/__init__.py").unlink()
    write_files(users_venv.site_packages, {"tiny_kernels/__init__.py": "# edited"})
    assert "is another build's" in wheelyard(*command).stderr
    assert not list(built.glob("*.gpu-test.json"))
