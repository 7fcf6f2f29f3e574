"""Every command that we print or show, run as text by old and new pip and by uv, in bash and zsh."""

import itertools
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.builds import python_prefix
from support.commands import run, wheelyard, write_files
from support.containers import image_programs, import_image, own_podman
from support.environments import main_index_variables, make_environment, site_packages_of, torch_wheel, versions_in
from support.minio import client_for, minio_server, new_public_bucket
from support.servers import FakeIndex, serving_plainly
from support.wheels import add_built_wheel, cell_with, job_for, sdist_bytes, write_wheel
from uv import find_uv_bin

from wheelyard.environments.conda import conda_programs
from wheelyard.model.platforms import known_platforms
from wheelyard.model.urls import Mirrors
from wheelyard.model.usage import Usage
from wheelyard.publish.publisher import Publisher
from wheelyard.site.instructions import pip_command
from wheelyard.store.inventory import PublishedWheel
from wheelyard.store.kinds import open_store
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

CONTEXT = Context(Cache.from_environment(), Mirrors())
PYTHON = "3.11"  # the last that pip 22.0 runs on
PIPS = ["22.0", "23.0.1", "newest"]
INSTALLERS = {
    "pip": PIPS,
    "requirements": PIPS,
    "printed": PIPS,
    "auto": [*PIPS, "uv"],
    "uv": ["uv"],
    "pyproject": ["uv"],
}
FILES = {"requirements": "requirements.txt", "pyproject": "pyproject.toml"}
# One has a label, and an underscore in its metadata. The other has the same version in every channel.
BOTH = "package=some-kernels&package=bare"
SHOW_MARKERS = "import bare, some_kernels; print(some_kernels.MARKER, bare.MARKER)"
VISION = Usage(
    "vision-kernels", torch_packages=("torchvision",), system_packages=("libopenmpi-dev",), needs_cuda_toolkit=True
)


def pytest_generate_tests(metafunc):
    """By default, hosts and shells take turns."""
    if "combination" in metafunc.fixturenames:
        pairs = [(tool, installer) for tool, installers in INSTALLERS.items() for installer in installers]
        places = [("plain", "bash"), ("minio", "zsh"), ("plain", "zsh"), ("minio", "bash")]
        is_all = metafunc.config.getoption("--all-combinations")
        chosen = itertools.product(pairs, places) if is_all else zip(pairs, itertools.cycle(places))
        metafunc.parametrize("combination", [(*pair, *place) for pair, place in chosen], ids="-".join)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, records = tmp_path_factory.mktemp("built"), []
    channels = [("2.11", "13.0"), ("2.11", "12.8"), ("2.10", "12.8")]
    for (torch, cuda), python in itertools.product(channels, ["3.8", PYTHON, "3.12"]):
        for package in ("some-kernels", "bare", "vision-kernels"):
            cell = cell_with(package=package, torch=torch, cuda=cuda, python=python)
            job, marker = job_for(cell, recipe={"label": package != "bare"}), cell.channel.label
            options = {"name": package.replace("-", "_"), "requires": [*cell.channel.runtime.pins, "helper"]}
            record = add_built_wheel(folder, job, marker=marker, **options)
            records.append(replace(record, usage=VISION) if package == "vision-kernels" else record)
    for number in (1, 2):
        job = job_for(cell_with(package="rolled-back", python=PYTHON), recipe={"label": False}, build_number=number)
        records.append(add_built_wheel(folder, job, marker=number))
    job = job_for(cell_with(package="alone", torch="none", python=PYTHON))
    usage = Usage("alone", ("alone",), import_torch_first=False)
    records.append(replace(add_built_wheel(folder, job, requires=[]), usage=usage))
    return folder, records


@pytest.fixture(scope="module")
def hosts(built, tmp_path_factory):
    """The store's URL, on a plain web server under a prefix that is awkward in a shell, and in a bucket."""
    folder, (wheels, records) = tmp_path_factory.mktemp("hosts"), built
    with minio_server(folder) as minio, serving_plainly(folder) as plain, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", minio)
        bucket = open_store(f"s3://{new_public_bucket(client_for(minio))}/wheels")
        for publisher in map(Publisher, (open_store(str(folder / "it's (here)")), bucket)):
            for record in records:
                publisher.add_wheel(wheels / record.filename, record)
            rebuilt = [PublishedWheel(record) for record in records if record.inputs.build_number == 2]
            publisher.set_yanked(rebuilt, "broken")
            publisher.pages.update()
        yield {"plain": f"{plain}/it's%20(here)", "minio": bucket.hosting.url}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    @cache
    def pip_folder(version):
        folder = tmp_path_factory.mktemp("pip")
        run(find_uv_bin(), "pip", "install", "--target", folder, f"pip=={version}").ok()
        return folder / "pip"

    def environment(installer, *wheels):
        pip = {"uv": False, "newest": True}.get(installer) if installer[0].isalpha() else pip_folder(installer)
        return make_environment("env", *wheels, pip=pip, python=python_prefix(PYTHON, CONTEXT) / "bin/python")

    return environment


@pytest.fixture
def main_index():
    """It tempts an installer to compile, and to replace torch. Its /whl stands in for PyTorch's index."""
    with FakeIndex() as index:
        for name in ("some_kernels-1.0", "some_kernels-2.0", "bare-2.0", "helper-2.0"):
            index.add(f"{name}.tar.gz", sdist_bytes(name, {"setup.py": "raise SystemExit"}))
        for folder, cuda, versions in [
            ("simple", "13.0", ["2.11.0", "2.11.1"]),
            ("simple", "12.8", ["2.10.0"]),
            ("whl/cu128", "12.8", ["2.11.0+cu128", "2.11.1+cu128"]),
        ]:
            for version in versions:
                index.add(f"torch-{version}-py3-none-any.whl", torch_wheel(version, cuda).read_bytes(), folder=folder)
                name, public = f"torchvision-{version.replace('2.1', '0.2')}-py3-none-any.whl", version.split("+")[0]
                index.add(name, write_wheel("main", name, requires=[f"torch=={public}"]).read_bytes(), folder=folder)
        for name, requires in [("helper-1.0-py3-none-any.whl", []), ("helper-1.1-py3-none-any.whl", ["torch>=2.11.1"])]:
            index.add(name, write_wheel("main", name, requires=requires).read_bytes())
        yield index
        assert not [path for path, _ in index.requests if path.endswith(".tar.gz")]


@pytest.fixture
def text_for(page, hosts, main_index):
    def text_for(tool, torch, cuda, host="plain", packages=BOTH, python=PYTHON):
        if tool == "printed":
            cell = cell_with(torch=torch, cuda=cuda)
            text = " && ".join(pip_command(name, cell, Usage(name), hosts[host]) for name in ("some-kernels", "bare"))
        else:
            page.goto(f"{hosts[host]}/index.html?{packages}&torch={torch}&cuda={cuda}&python={python}&tool={tool}")
            expect(page.locator("#command")).to_contain_text("=1.0")
            page.locator(f"[data-copies={'auto' if tool == 'auto' else 'command'}]").click()
            text = page.evaluate("navigator.clipboard.readText()")
        return text.replace(known_platforms().torch_index, f"{main_index.root}/whl")

    return text_for


@pytest.fixture
def shell(main_index):
    Path("bin").mkdir()
    Path("bin/uv").symlink_to(find_uv_bin())
    variables = main_index_variables(main_index.url) | {"UV_PYTHON_DOWNLOADS": "never"}
    variables |= dict.fromkeys(["PIP_DISABLE_PIP_VERSION_CHECK", "PIP_QUIET", "FORCE_COLOR"], "1")

    def shell(text, tool="pip", program="bash"):
        if tool in FILES:
            Path(FILES[tool]).write_text(text)
            text = text.partition("Install with: ")[2].partition("\n")[0] or "uv sync --active"
        return run(program, "-c", f'. env/bin/activate; PATH="$PATH:$PWD/bin"\n{text}', env=variables)

    return shell


def markers():
    return run("env/bin/python", "-B", "-c", SHOW_MARKERS).ok().stdout.split()


def installed_torch():
    return [name for name in versions_in("env") if name.startswith("torch")]


def wheels_of(built, label):
    return [path for path in built[0].glob(f"*{label}-cp311-*.whl") if path.name.startswith(("some", "bare"))]


def test_it_replaces_another_channels_wheels_and_leaves_torch_alone(combination, built, environment, text_for, shell):
    tool, installer, host, program = combination
    environment(installer, torch_wheel("2.11.0", "13.0", shown="2.11.0+cu130"), *wheels_of(built, "cu128torch2.11"))
    shell(text_for(tool, "2.11", "13.0", host), tool, program).ok()
    assert markers() == ["cu130torch2.11"] * 2
    expected = {"torch-2.11.1", "helper-1.1"} if tool == "pyproject" else {"torch-2.11.0", "helper-1.0"}
    assert expected <= set(versions_in("env"))


@pytest.mark.parametrize("tool", ["pip", "uv", "auto"])
def test_after_a_change_of_torchs_minor_it_replaces_the_wheels(tool, built, environment, text_for, shell):
    environment("newest", torch_wheel("2.11.0", "13.0"), *wheels_of(built, "cu128torch2.10"))
    shell(text_for(tool, "2.11", "13.0")).ok()
    assert (markers(), installed_torch()) == (["cu130torch2.11"] * 2, ["torch-2.11.0"])


def test_uv_sync_follows_its_file_to_another_channel_and_the_site_warns_of_its_torch(
    page, environment, text_for, shell
):
    environment("uv")
    for torch, cuda, label in [
        ("2.10", "12.8", "cu128torch2.10"),
        ("2.11", "13.0", "cu130torch2.11"),
        ("2.11", "12.8", "cu128torch2.11"),
    ]:
        shell(text_for("pyproject", torch, cuda), "pyproject").ok()
        assert markers() == [label] * 2
    assert installed_torch() == ["torch-2.11.1+cu128"]
    expect(page.locator("#notes")).to_contain_text("installs the torch that this file names")


@pytest.mark.parametrize("tool", ["pip", "uv", "requirements", "printed"])
@pytest.mark.parametrize(
    ("version", "cuda", "installer"),
    [
        ("2.11.0", "13.0", "uv"),
        ("2.10.0", "12.8", "uv"),
        ("2.11.0a0+5228986c39.nv26.02", "12.8", "uv"),
        ("2.11.0+git1234abc", "12.8", "uv"),
        ("2.11.0", "12.8", "conda"),
    ],
)
def test_beside_another_torch_it_stops_and_says_why(tool, version, cuda, installer, environment, text_for, shell):
    root = environment("newest", torch_wheel(version, cuda))
    next(site_packages_of(root).glob("torch-*/INSTALLER")).write_text(installer)
    ran = shell(text_for(tool, "2.11", "12.8"), tool)
    assert f"an official release of torch 2.11 with CUDA 12.8, not {version} with CUDA {cuda}" in ran.stderr
    assert (ran.status, versions_in("env")) == (1, [f"torch-{version}"])


def test_uvs_command_checks_the_environment_that_it_installs_into(environment, text_for, shell, monkeypatch):
    environment("uv", torch_wheel("2.11.0+cu128", "12.8"))
    Path(".python-version").write_text("3.12")
    monkeypatch.setenv("PATH", str(python_prefix("3.12", CONTEXT) / "bin"), prepend=":")
    assert "not 2.11.0+cu128 with CUDA 12.8" in shell(text_for("uv", "2.11", "13.0")).stderr


@pytest.mark.parametrize("tool", ["pip", "auto"])
def test_a_torch_that_is_only_on_the_path_stops_it(tool, environment, text_for, shell, monkeypatch):
    environment("newest")
    shutil.unpack_archive(torch_wheel("2.11.0", "13.0"), "tree", "zip")
    shutil.rmtree("tree/torch-2.11.0.dist-info")
    monkeypatch.setenv("PYTHONPATH", str(Path("tree").absolute()))
    ran = shell(text_for(tool, "2.11", "13.0"))
    assert (ran.status, versions_in("env")) == (1, [])
    assert {"pip": "from a folder", "auto": "is on Python's path, but is not installed"}[tool] in ran.stderr


@pytest.mark.parametrize("tool", ["pip", "uv", "auto"])
def test_it_goes_back_from_a_yanked_rebuild(tool, built, environment, text_for, shell):
    environment(
        "newest" if tool == "pip" else "uv", torch_wheel("2.11.0", "13.0"), *built[0].glob("rolled_back-1.0-2*.whl")
    )
    shell(text_for(tool, "2.11", "13.0", packages="package=rolled-back"), tool).ok()
    assert run("env/bin/python", "-c", "import rolled_back; print(rolled_back.MARKER)").stdout == "1\n"


def test_the_script_stops_beside_ngcs_torch(environment, text_for, shell):
    environment("newest", torch_wheel("2.11.0a0+5228986c39.nv26.02", "12.8"))
    ran = shell(text_for("auto", "2.11", "12.8"))
    assert (ran.status, len(versions_in("env"))) == (1, 1)
    assert "from an NGC container" in ran.stderr


@pytest.mark.parametrize("tool", ["pip", "uv", "requirements", "pyproject"])
def test_a_new_environment_gets_torch_and_torchvision_from_the_channels_index(tool, environment, text_for, shell):
    environment("newest" if tool in {"pip", "requirements"} else "uv")
    shell(text_for(tool, "2.11", "12.8", packages="package=vision-kernels"), tool).ok()
    assert installed_torch() == ["torch-2.11.1+cu128", "torchvision-0.21.1+cu128"]
    assert "vision_kernels-1.0+cu128torch2.11" in versions_in("env")


def test_torchvision_is_chosen_to_fit_the_installed_torch(page, environment, text_for, shell):
    environment("newest", torch_wheel("2.11.0+cu128", "12.8"))
    shell(text_for("pip", "2.11", "12.8", packages="package=vision-kernels")).ok()
    assert installed_torch() == ["torch-2.11.0+cu128", "torchvision-0.21.0+cu128"]
    expect(page.locator("#notes")).to_contain_text("libopenmpi-dev")
    expect(page.locator("#notes")).to_contain_text("with CUDA_HOME set")
    dockerfile = text_for("docker", "2.11", "12.8", packages="package=vision-kernels").splitlines()
    assert "RUN apt-get update && apt-get install --yes --no-install-recommends libopenmpi-dev" in dockerfile
    assert "COPY --from=nvidia/cuda:12.8.0-devel-ubuntu22.04 /usr/local/cuda-12.8 /usr/local/cuda" in dockerfile
    assert "ENV CUDA_HOME=/usr/local/cuda PATH=/usr/local/cuda/bin:$PATH" in dockerfile


@pytest.mark.parametrize(
    ("tool", "installer"),
    [("pip", "22.0"), ("requirements", "newest"), ("auto", "newest"), ("uv", "uv"), ("pyproject", "uv")],
)
def test_a_wheel_with_no_torch_brings_none(tool, installer, environment, text_for, shell):
    environment(installer)
    shell(text_for(tool, "none", "13.0", packages="package=alone"), tool).ok()
    assert [name for name in versions_in("env") if not name.startswith("pip")] == ["alone-1.0+cu130"]


@pytest.mark.parametrize("way", ["python install.py", "cat install.py | python -"])
def test_the_script_needs_only_python_3_8(way, hosts, shell):
    python = conda_programs("old-python", ["python 3.8.*"], CONTEXT) / "python"
    make_environment("env", torch_wheel("2.11.0", "13.0"), python=python)
    if way.startswith("cat"):
        run("env/bin/python", "-m", "ensurepip").ok()
    run("curl", "-fsSO", f"{hosts['plain']}/install.py").ok()
    script = f'{way} some_kernels bare --index "{hosts["plain"]}"'
    assert "Would install bare-1.0-1_cu130torch2.11-cp38" in shell(f"{script} --dry-run").ok().stdout
    assert "bare-1.0" not in versions_in("env")
    assert "Installed and imported some_kernels-1.0+cu130torch2.11-cp38" in shell(script).ok().stdout
    assert (markers(), installed_torch()) == (["cu130torch2.11"] * 2, ["torch-2.11.0"])
    for option, message in [
        ("--gpu V100", "The nearest needs"),
        ("bear", "did you mean 'bare'"),
        ("--torch 2.9", "has 2.11"),
    ]:
        assert message in shell(script.replace(" --index", f" {option} --index")).stderr
    for option in ("-r requirements.txt", "--build", "--index s3://bucket"):
        refused = shell(f"{script} {option}")
        assert refused.status == 2
        assert "has no -r, --build or s3://" in refused.stderr


@pytest.mark.parametrize("pip", ["22.0", "23.0.1"], ids=["Ubuntu 22.04", "Debian 12"])
def test_wheelyard_install_works_with_a_distributions_pip(pip, hosts, environment, main_index, monkeypatch):
    environment(pip, torch_wheel("2.11.0", "13.0"))
    for name, value in main_index_variables(main_index.url).items():
        monkeypatch.setenv(name, value)
    install = ["install", "some-kernels", "bare", "--index", hosts["plain"], "--python=env"]
    assert wheelyard(*install, "helper==1.1", "--dry-run").status == 1  # it needs a newer torch
    wheelyard(*install, "--dry-run").ok()
    assert [name for name in versions_in("env") if not name.startswith("pip")] == ["torch-2.11.0"]
    wheelyard(*install).ok()
    assert markers() == ["cu130torch2.11"] * 2


def test_the_dockerfile_builds_and_the_packages_import_in_it(text_for, main_index, tmp_path):
    programs, local = image_programs(), tmp_path / "rootfs/usr/local"
    run(programs / "bin/python", "-m", "venv", local).ok()
    write_files(local, {"pip.conf": f"[global]\nindex-url = {main_index.url}\ndisable-pip-version-check = true"})
    write_files("context", {"Dockerfile": text_for("docker", "2.11", "12.8", python="3.12")})
    mount = f"--volume={programs}:{programs}:ro"
    with own_podman(tmp_path / "podman"):
        import_image(tmp_path / "rootfs", "docker.io/library/python:3.12-slim", path="/usr/local/bin:/usr/bin:/bin")
        shutil.rmtree(local)
        run("podman", "build", "--pull-never", "--network=host", mount, "--tag=app", "context").ok()
        ran = run("podman", "run", "--rm", "--network=none", mount, "app", "python", "-c", SHOW_MARKERS)
    assert ran.ok().stdout.split() == ["cu128torch2.11"] * 2
