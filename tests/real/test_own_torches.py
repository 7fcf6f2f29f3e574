"""Real builds for the torch that an environment has: `install --build`, and `environments:`."""

import shutil
from pathlib import Path

import pytest
from support.builds import (
    KERNEL,
    MODULE,
    TINY_KERNELS,
    nvcc_setup,
    plain_setup,
    python_prefix,
    small_torch,
    write_matrix,
)
from support.commands import git_repository, run, wheelyard, write_files
from support.environments import make_environment, site_packages_of, torch_wheel, versions_in
from support.servers import serving_plainly
from support.wheels import write_wheel
from uv import find_uv_bin

from wheelyard.binaries.elf import read_elf
from wheelyard.installer.inspection import read_environment
from wheelyard.installer.torch_identity import torch_id_of
from wheelyard.launcher import object_files

NGC = "2.11.0a0+eb65b36.nv26.2"
PATCH_TORCH = "import torch; open(torch.__path__[0] + '/include/torch.h', 'a').write('patched')"


@pytest.fixture
def environment(context, tmp_path):
    """With a stand-in for torch that no other test has, and the real CUDA runtime."""

    def environment(name, binary=""):
        torch = torch_wheel(NGC, "13.1", binary=f"{tmp_path}{binary}")
        cublas = write_wheel("wheels", "nvidia_cublas-13-py3-none-any.whl")
        make_environment(name, torch, cublas, python=python_prefix("3.12", context) / "bin/python")
        runtime = ["nvidia-cuda-runtime==13.0.*", "--cache-dir", context.cache.root / "uv"]
        run(find_uv_bin(), "pip", "install", "--python", name, *runtime).ok()

    return environment


def files_in(folder):
    return {path: path.lstat().st_mtime_ns for path in Path(folder).rglob("*")}


def build(python, *arguments):
    return wheelyard("install", *arguments, "--build", "--gpu=H100", "--python", python)


def test_a_folder_is_built_once_for_all_environments_with_that_torch(environment):
    setup = nvcc_setup(["module.cpp", "kernel.cu"], options="version='1.' + '5'", before=PATCH_TORCH)
    write_files("project", {"setup.py": setup, "module.cpp": MODULE, "kernel.cu": KERNEL})
    environment("first")
    ran = build("first", "./project").ok()
    assert ran.stderr.index("demo 1.5 will be built") < ran.stderr.index("\n  compiling")
    assert f"demo-1.5+cu131torch2.11.id{torch_id_of(read_environment('first'))}" in versions_in("first")
    assert (site_packages_of("first") / "torch/include/torch.h").read_text() == ""

    environment("second")
    assert "cp312-x86_64:" not in build("second", "./project").ok().stderr
    assert versions_in("second") == versions_in("first")

    write_files("project", {"module.cpp": MODULE.replace('"demo", nullptr', '"demo", "edited"')})
    build("second", "./project").ok()
    assert run("second/bin/python", "-c", "import demo; print(demo.__doc__)").stdout == "edited\n"

    environment("third", binary="another")
    assert "will be built" in build("third", "./project", "--dry-run").ok().stdout


def test_a_failed_build_leaves_the_environment_as_it_was_and_a_recipe_fixes_it(environment):
    source = "#ifndef FIXED\n#error not fixed\n#endif" + MODULE
    setup = plain_setup(["module.cpp"], options="version='1.0'", before="CUDA_HOME = None")
    git_repository("repository", {"setup.py": setup, "module.cpp": source})
    write_files(".", {"requirements.txt": f"six\ngit+{Path('repository').absolute().as_uri()}@main"})
    environment("env")
    before = files_in("env")
    ran = build("env", "-r", "requirements.txt")
    assert ran.status == 1
    assert "#error not fixed" in ran.stderr
    assert files_in("env") == before
    write_files("mine", {"demo/recipe.yaml": "cxx_flags: -DFIXED"})
    build("env", "-r", "requirements.txt", "--recipes=mine").ok()
    assert [name.partition("-")[0] for name in versions_in("env") if "nvidia" not in name] == ["demo", "six", "torch"]


def test_a_plan_is_not_built_once_its_torch_is_replaced(environment):
    environment("lab")
    write_files("project", {"setup.py": plain_setup(["module.cpp"]), "module.cpp": MODULE})
    package = {"demo": {"versions": "1.0", "source": {"path": "project"}}}
    write_matrix(Path(), package, torch=None, environments={"lab": {"python": "lab"}})
    Path("plan.json").write_text(wheelyard("plan", "--json").ok().stdout)
    shutil.rmtree("lab")
    environment("lab", binary="another")
    assert "is not the one that was planned for" in wheelyard("build", "--plan=plan.json").stdout


def test_a_real_torch_under_an_ngc_version_has_a_channel_of_its_own(users_venv):
    release_id, site = torch_id_of(read_environment(str(users_venv.root))), users_venv.site_packages
    version_file = site / "torch/version.py"
    original = version_file.read_text()

    def relabel(text):
        version_file.unlink()  # it is a hard link into the cache
        version_file.write_text(text)

    relabel(original.replace("2.11.0+cu130", NGC))
    package = {"versions": "1.2", "source": {"path": str(TINY_KERNELS)}, "unity": True}
    write_matrix(
        Path(), {"tiny-kernels": package}, torch=None, environments={"ngc": {"python": str(users_venv.python)}}
    )
    (record,) = wheelyard("release", "--json").ok().json["built"]
    assert record["cell"]["torch_id"] not in {release_id, ""}
    assert not (site / "torch/__pycache__").exists()
    install = ["install", "tiny-kernels", "--index=wheelhouse", "--python", users_venv.python]
    assert wheelyard(*install, "--json").ok().json["channel"] == "env/ngc"
    assert "tiny" not in str(wheelyard("doctor", "--python", users_venv.python, "--json").json["findings"])

    relabel(original)
    assert "fits torch build" in wheelyard(*install).stderr
    assert f"and this one's is {release_id}" in wheelyard("doctor", "--python", users_venv.python).stdout


def test_the_id_of_a_library_with_a_build_id_does_not_depend_on_its_other_bytes(library):
    ids = []
    for number, (build_id, code) in enumerate(
        [("0x11", "int a;"), ("0x11", "int b;"), ("0x22", "int a;"), ("none", "int a;"), ("none", "int b;")]
    ):
        make_environment(f"env{number}", torch_wheel(NGC, "13.1", binary=library(code, f"-Wl,--build-id={build_id}")))
        ids.append(torch_id_of(read_environment(f"env{number}")))
    assert ids[0] == ids[1]
    assert len(set(ids)) == 4


def test_a_torch_that_the_index_has_no_wheel_for_gets_its_kernels(environment, tmp_path, monkeypatch):
    setup = nvcc_setup(["module.cpp", "kernel.cu"], options="version='1.0'")
    git_repository("project", {"setup.py": setup, "module.cpp": MODULE, "kernel.cu": KERNEL})
    write_files("recipes", {"demo/recipe.yaml": "{torch_free_kernels: true, oldest_toolkit: true}"})
    url = (tmp_path / "project").as_uri()
    package = {"versions": "1.0", "source": {"git": url}}
    write_matrix(tmp_path, {"demo": package}, gpus=["8.0", "9.0"], **small_torch())
    wheelyard("release").ok()

    monkeypatch.setenv("WHEELYARD_COMPILER_CACHE", str(tmp_path / "empty"))
    environment("env")
    with serving_plainly("wheelhouse") as site:
        ran = build("env", f"demo @ git+{url}", "--recipes=recipes", "--index", site).ok()
    assert "GPU 8.0, 9.0. Its kernels come from the index" in ran.text
    objects = tmp_path.glob("empty/**/*.obj")
    assert [path.parent.name for path in objects if b".nv_fatbin" in object_files.read(path).code] == ["downloaded"]
    run("env/bin/python", "-c", "import demo").ok()

    wheelyard("yank", "--package=demo", "--version=1.0", "--reason=wrong results").ok()
    wheelyard("release", "--rebuild").ok()
    for path in Path("wheelhouse").rglob("*.obj"):
        path.unlink()
    environment("second")
    ran = build("second", f"demo @ git+{url}", "--recipes=recipes", "--index=wheelhouse").ok()
    assert "will be built" in ran.text
    assert "of the index cannot be used, and will be compiled" in ran.text
    (library,) = site_packages_of("second").glob("demo*.so")
    assert read_elf(library).gpu_code.cubins == ("9.0",)
