"""A package that tries to get out, at every place where its code is run."""

import json
import sysconfig

import pytest
from support.builds import MODULE, build, failure, obstacle, plain_setup, project_matrix
from support.commands import REPOSITORY, run, wheelyard, write_files
from support.environments import make_environment
from support.hostile import hostile_package
from support.wheels import sdist_bytes, write_wheel

WAYS_OUT = (
    "from_a_file from_our_process through_a_hard_link to_the_home_folder to_the_compiler_cache to_the_cached_torch "
    "over_tcp over_a_unix_socket"
)
COMMANDS = ["release", "install", "adopt"]


@pytest.fixture(scope="module", autouse=True)
def _a_cached_torch(tmp_path_factory, context):
    build(tmp_path_factory.mktemp("plain"), {"setup.py": plain_setup(["module.cpp"]), "module.cpp": MODULE}).ok()


@pytest.fixture
def hostile(tmp_path, context, library):
    with hostile_package(tmp_path, context, library) as hostile:
        yield hostile


@pytest.mark.parametrize("user", ["root", "ordinary"])
@pytest.mark.parametrize("kernel", ["any", "no-namespaces"])
@pytest.mark.parametrize("command", COMMANDS)
def test_every_try_fails(hostile, context, command, kernel, user):
    ran = hostile.run(command, kernel=kernel, user=user).ok()
    assert ("the sandbox uses Landlock" in ran.stderr) == (kernel == "no-namespaces")
    assert [*hostile.home.glob("planted"), *context.cache.objects.rglob("planted")] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_with_no_sandbox_every_try_succeeds_but_for_the_variable(hostile, command):
    assert f"escaped: {WAYS_OUT}" in hostile.run(command, "--no-sandbox").text


@pytest.mark.parametrize("command", ["release", "adopt"])
def test_on_a_kernel_with_no_means_a_command_that_can_publish_stops(hostile, command):
    ran = hostile.run(command, kernel="nothing")
    assert ran.status == 1
    assert "--no-sandbox" in ran.stderr
    assert not (hostile.home / "planted").exists()


def test_on_a_kernel_with_no_means_install_goes_on_with_a_notice(hostile):
    hostile.is_tame = True
    assert "runs with no sandbox" in hostile.run("install", kernel="nothing").ok().stderr


@pytest.mark.parametrize("kernel", ["any", "no-namespaces"])
def test_an_open_network_opens_nothing_else(hostile, kernel):
    assert "escaped: over_tcp." in hostile.run("release", "--allow-network", kernel=kernel).text.replace("\n", ".")


def test_a_build_that_wants_the_network_says_so_and_gets_it_by_the_key_or_the_option(tmp_path, index):
    index.add("data-1.tar.gz", b"data")
    download = f"import urllib.request; urllib.request.urlopen('{index.root}/files/data-1.tar.gz')"
    files = {"setup.py": plain_setup(["module.cpp"], before=download), "module.cpp": MODULE}
    project_matrix(tmp_path, files)
    (failed,) = wheelyard("release", "--json").json["failed"]
    assert "`network: true`" in failed["error"]
    assert "--allow-network" in failed["error"]
    assert index.requests == []
    build(tmp_path, files, network=True).ok()
    project_matrix(tmp_path, files)
    assert len(wheelyard("release", "--allow-network", "--json").ok().json["built"]) == 1


def test_a_requirements_sdist_is_built_in_the_sandbox_and_gets_no_password(hostile, tmp_path, index, context):
    setup = "from setuptools import setup; setup(name='helper', version='{}', py_modules=['helper'])"
    for version in ("1.0", "2.0"):
        files = {"setup.py": hostile.tries + setup.format(version), "helper.py": f"VERSION = '{version}'"}
        index.add(f"helper-{version}.tar.gz", sdist_bytes(f"helper-{version}", files))
    before = "import helper; assert helper.VERSION == '1.0'"
    files = {"setup.py": plain_setup(["module.cpp"], before=before), "module.cpp": MODULE}
    keys = {"build_requires": "helper<2", "requires": "helper<2", "indexes": index.url}
    assert "`pure_sdists`" in obstacle(tmp_path, files, **keys)
    build(tmp_path, files, pure_sdists="helper", **keys).ok()


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ("os.symlink({secret!r}, out + '/' + NAME); return NAME", "as a plain file of its own"),
        ("return {secret!r}", "as a plain file of its own"),
    ],
    ids=["a link", "a path"],
)
def test_we_do_not_fetch_for_a_backend_what_it_cannot_read(tmp_path, hook, message):
    secret = write_wheel(tmp_path / "private", "demo-1.0-cp312-cp312-linux_x86_64.whl")
    backend = (
        f"import os\nNAME = {secret.name!r}\ndef build_wheel(out, *a, **k):\n    {hook.format(secret=str(secret))}"
    )
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    assert message in failure(tmp_path, {"pyproject.toml": project, "backend.py": backend})


def test_a_package_cannot_have_uv_fetch_a_url_for_it(tmp_path, index):
    wanted = f"helper @ {index.root}/files/helper-1-py3-none-any.whl"
    files = {"setup.py": plain_setup(["module.cpp"]), "module.cpp": MODULE}
    at_build_time = files | {"pyproject.toml": f"[build-system]\nrequires = {json.dumps([wanted])}"}
    at_run_time = files | {"setup.py": plain_setup(["module.cpp"], options=f"install_requires=[{wanted!r}]")}
    for folder, project in (("build", at_build_time), ("run", at_run_time)):
        assert "from a URL of its own choice" in failure(tmp_path / folder, project)
    assert index.requests == []


def test_a_wheelyard_on_pythonpath_has_its_sandbox_and_a_source_is_never_on_that_path(hostile):
    """As Spack and environment modules install it. The trailing colon stands for the current folder."""
    make_environment("bare")
    folders = [REPOSITORY / "src", sysconfig.get_path("platlib"), ""]
    matrix = hostile.matrix()
    write_files("project", {"seccompy.py": "raise SystemExit('the source was imported')"})
    env = {"PYTHONPATH": ":".join(map(str, folders))}
    run("bare/bin/python", "-m", "wheelyard", "release", "--matrix", matrix, env=env).ok()
