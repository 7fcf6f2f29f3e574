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
from support.environments import main_index_variables, make_environment, torch_wheel, versions_in
from support.minio import client_for, minio_server, new_public_bucket
from support.servers import FakeIndex, serving_plainly
from support.wheels import add_built_wheel, cell_with, job_for, sdist_bytes, write_wheel
from uv import find_uv_bin

from wheelyard.environments.conda import conda_programs
from wheelyard.model.platforms import known_platforms
from wheelyard.model.urls import Mirrors
from wheelyard.model.usage import Usage
from wheelyard.publish.publisher import Publisher
from wheelyard.site.instructions import instructions_for
from wheelyard.store.inventory import PublishedWheel
from wheelyard.store.kinds import open_store
from wheelyard.store.record_log import RecordLog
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
# The file that a tool's text is saved as, and the command that then installs it.
FILES = {
    "requirements": ("requirements.txt", "pip install -r requirements.txt"),
    "pyproject": ("pyproject.toml", "uv sync --active"),
}
# It has a label, and an underscore in its metadata. It needs `bare`, which has the same version in every channel.
BOTH = "package=some-kernels"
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
            requires = [*cell.channel.runtime.pins, "helper", *(["bare"] if package == "some-kernels" else [])]
            options = {"name": package.replace("-", "_"), "requires": requires}
            record = add_built_wheel(folder, job, marker=marker, **options)
            if package == "some-kernels":
                record = replace(record, toolchain={"built_with": f"bare-1.0-1_{marker}-cp311-cp311-linux_x86_64.whl"})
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
        plain_url = f"{plain}/it's%20(here)"
        for publisher in (Publisher(open_store(str(folder / "it's (here)")), plain_url), Publisher(bucket)):
            for record in records:
                publisher.add_wheel(wheels / record.filename, record)
            rebuilt = [PublishedWheel(record) for record in records if record.inputs.build_number == 2]
            publisher.set_yanked(rebuilt, "broken")
            publisher.pages.update()
        yield {
            "plain": plain_url,
            "minio": bucket.hosting.url,
            "log": RecordLog(open_store(str(folder / "it's (here)")).records),
        }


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
        for name in ("some_kernels-1.0-py3-none-any.whl", "bare-3.0-py3-none-any.whl"):  # strangers' namesakes
            index.add(name, write_wheel("main", name).read_bytes())
        for name, requires in [("helper-1.0-py3-none-any.whl", []), ("helper-1.1-py3-none-any.whl", ["torch>=2.11.1"])]:
            index.add(name, write_wheel("main", name, requires=requires).read_bytes())
        yield index
        assert not [path for path, _ in index.requests if path.endswith(".tar.gz")]


@pytest.fixture
def text_for(page, hosts, main_index):
    def text_for(tool, torch, cuda, host="plain", packages=BOTH, python=PYTHON, part="command"):
        if tool == "printed":
            cell = cell_with(package="some-kernels", torch=torch, cuda=cuda, python=python)
            wheel = hosts["log"].inventory_of("some-kernels").wheel_for(cell).wheel
            (instructions,) = instructions_for([wheel], hosts["log"], hosts[host])
            text = instructions.command if part == "command" else instructions.replacing_command
        else:
            page.goto(f"{hosts[host]}/index.html?{packages}&torch={torch}&cuda={cuda}&python={python}&tool={tool}")
            expect(page.locator("#command")).to_contain_text("=1.0")
            page.locator(f"[data-copies={'auto' if tool == 'auto' else part}]").click()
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
            Path(FILES[tool][0]).write_text(text)
            text = FILES[tool][1]
        return run(program, "-c", f'. env/bin/activate; PATH="$PATH:$PWD/bin"\n{text}', env=variables)

    return shell


def markers():
    return run("env/bin/python", "-B", "-c", SHOW_MARKERS).ok().stdout.split()


def installed_torch():
    return [name for name in versions_in("env") if name.startswith("torch")]


def wheels_of(built, label):
    return [path for path in built[0].glob(f"*{label}-cp311-*.whl") if path.name.startswith(("some", "bare"))]


def test_it_installs_the_channels_wheels_and_no_namesake(combination, environment, text_for, shell):
    tool, installer, host, program = combination
    environment(installer, torch_wheel("2.11.0", "13.0", shown="2.11.0+cu130"))
    shell(text_for(tool, "2.11", "13.0", host), tool, program).ok()
    assert markers() == ["cu130torch2.11"] * 2
    if tool == "auto":
        assert {"torch-2.11.0", "helper-1.0"} <= set(versions_in("env"))


@pytest.mark.parametrize("tool", ["pip", "uv", "printed"])
def test_the_line_is_short_and_ordinary(tool, hosts, text_for):
    line = text_for(tool, "2.11", "13.0", host="minio")
    assert line.removeprefix("uv ") == (
        "pip install some-kernels==1.0+cu130torch2.11 bare==1.0 'torch==2.11.*' --only-binary :all: "
        f"--extra-index-url {hosts['minio']}/cu130/torch2.11/simple/"
    )


@pytest.mark.parametrize("old", ["cu128torch2.11", "cu128torch2.10"])
@pytest.mark.parametrize(("tool", "installer"), [("pip", "22.0"), ("printed", "newest"), ("uv", "uv"), ("auto", "uv")])
def test_the_second_line_replaces_another_channels_bare_version(
    tool, installer, old, built, environment, text_for, shell
):
    environment(installer, torch_wheel("2.11.0", "13.0"), *wheels_of(built, old))
    if tool != "auto":
        shell(text_for(tool, "2.11", "13.0", part="replacing")).ok()
    shell(text_for(tool, "2.11", "13.0")).ok()
    assert markers() == ["cu130torch2.11"] * 2


def test_the_line_replaces_a_torch_of_another_version_as_the_site_says(page, environment, text_for, shell):
    environment("newest", torch_wheel("2.10.0", "12.8"))
    shell(text_for("pip", "2.11", "13.0")).ok()
    assert installed_torch() == ["torch-2.11.1"]
    expect(page.locator("#notes")).to_contain_text("replace a torch of another version, and install.py never does")


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_what_pytorchs_index_has_lost_comes_from_the_main_index(tool, main_index, environment, text_for, shell):
    torch = torch_wheel("2.11.2+cu128", "12.8", requires=["nvidia-part==2"])
    for folder, wheel in [
        ("whl/cu128", torch),
        ("whl/cu128", write_wheel("main", "nvidia_part-1-py3-none-any.whl")),
        ("simple", write_wheel("main", "nvidia_part-2-py3-none-any.whl")),
    ]:
        main_index.add(wheel.name, wheel.read_bytes(), folder=folder)
    environment("newest")
    shell(text_for(tool, "2.11", "12.8")).ok()
    assert {"torch-2.11.2+cu128", "nvidia_part-2"} <= set(versions_in("env"))


@pytest.mark.parametrize(("cuda", "torch"), [("13.0", "torch-2.11.1"), ("12.8", "torch-2.11.1+cu128")])
def test_poetry_installs_from_the_sites_text(cuda, torch, main_index, environment, text_for, shell):
    poetry = conda_programs("poetry", ["poetry"], CONTEXT) / "poetry"
    environment("newest")
    del main_index.links["/simple/helper/"][0]  # its sdist, which Poetry has no setting to pass over
    in_place_of_pypi = f'\n[[tool.poetry.source]]\nname = "main"\nurl = "{main_index.url}"\npriority = "primary"\n'
    Path("pyproject.toml").write_text(text_for("poetry", "2.11", cuda) + in_place_of_pypi)
    settings = 'POETRY_CACHE_DIR="$PWD/cache" POETRY_KEYRING_ENABLED=false'
    shell(f'{settings} "{poetry}" install').ok()
    assert markers() == [f"cu{cuda.replace('.', '')}torch2.11"] * 2
    assert installed_torch() == [torch]


@pytest.mark.parametrize(("cuda", "torch"), [("13.0", "torch-2.11.1"), ("12.8", "torch-2.11.1+cu128")])
def test_pixi_installs_from_the_sites_text(cuda, torch, main_index, text_for):
    pixi = conda_programs("pixi", ["pixi"], CONTEXT) / "pixi"
    text = text_for("pixi", "2.11", cuda, python="3.12")
    # With no map, pixi would fetch one from its makers.
    text = text.replace("[workspace]", '[workspace]\nconda-pypi-map = { "conda-forge" = "map.json" }')
    text = text.replace("[pypi-options]", f'[pypi-options]\nindex-url = "{main_index.url}"')
    write_files(".", {"pixi.toml": text, "map.json": "{}"})
    variables = {"PIXI_HOME": str(Path("home").absolute()), "PIXI_CACHE_DIR": str(Path("cache").absolute())}
    run(pixi, "install", "--tls-root-certs=system", env=variables).ok()
    Path("env").symlink_to(".pixi/envs/default")
    assert markers() == [f"cu{cuda.replace('.', '')}torch2.11"] * 2
    assert torch in installed_torch()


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
    expect(page.locator("#notes")).to_contain_text("replace a torch of another version")


def test_a_torch_that_is_only_on_the_path_stops_the_script(environment, text_for, shell, monkeypatch):
    environment("newest")
    shutil.unpack_archive(torch_wheel("2.11.0", "13.0"), "tree", "zip")
    shutil.rmtree("tree/torch-2.11.0.dist-info")
    monkeypatch.setenv("PYTHONPATH", str(Path("tree").absolute()))
    ran = shell(text_for("auto", "2.11", "13.0"))
    assert (ran.status, versions_in("env")) == (1, [])
    assert "is on Python's path, but is not installed" in ran.stderr


@pytest.mark.parametrize("tool", ["pip", "uv", "auto"])
def test_it_goes_back_from_a_yanked_rebuild(tool, built, environment, text_for, shell):
    environment(
        "newest" if tool == "pip" else "uv", torch_wheel("2.11.0", "13.0"), *built[0].glob("rolled_back-1.0-2*.whl")
    )
    shell(text_for(tool, "2.11", "13.0", packages="package=rolled-back", part="replacing"), tool).ok()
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


def test_torchvision_fits_its_torch_and_users_are_told_what_else_it_needs(page, environment, text_for, shell):
    environment("newest", torch_wheel("2.11.0+cu128", "12.8"))
    shell(text_for("pip", "2.11", "12.8", packages="package=vision-kernels")).ok()
    torch, torchvision = installed_torch()
    assert torch.removeprefix("torch-2.11") == torchvision.removeprefix("torchvision-0.21")
    assert torch.endswith("+cu128")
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
    script = f"{way} some_kernels bare"
    assert "Would install bare-1.0-1_cu130torch2.11-cp38" in shell(f"{script} --dry-run").ok().stdout
    assert "bare-1.0" not in versions_in("env")
    assert "Installed and imported some_kernels-1.0+cu130torch2.11-cp38" in shell(script).ok().stdout
    assert (markers(), installed_torch()) == (["cu130torch2.11"] * 2, ["torch-2.11.0"])
    for option, message in [
        ("--gpu V100", "The nearest needs"),
        ("bear", "did you mean 'bare'"),
        ("--torch 2.9", "has 2.11"),
    ]:
        assert message in shell(f"{script} {option}").stderr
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
    (local / "bin/pip").write_text("#!/usr/local/bin/python\nfrom pip._internal.cli.main import main; exit(main())")
    write_files(local, {"pip.conf": f"[global]\nindex-url = {main_index.url}\ndisable-pip-version-check = true"})
    write_files("context", {"Dockerfile": text_for("docker", "2.11", "12.8", python="3.12")})
    mount = f"--volume={programs}:{programs}:ro"
    with own_podman(tmp_path / "podman"):
        import_image(tmp_path / "rootfs", "docker.io/library/python:3.12-slim", path="/usr/local/bin:/usr/bin:/bin")
        shutil.rmtree(local)
        run("podman", "build", "--pull-never", "--network=host", mount, "--tag=app", "context").ok()
        ran = run("podman", "run", "--rm", "--network=none", mount, "app", "python", "-c", SHOW_MARKERS)
    assert ran.ok().stdout.split() == ["cu128torch2.11"] * 2
