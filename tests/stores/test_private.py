"""A bucket that only its owner can read, and a company's own registry: a real devpi."""

import base64
import os
import secrets
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from support.builds import write_matrix
from support.commands import run, wait_until, wheelyard
from support.environments import PYTHON, main_index_variables, make_environment, torch_wheel, versions_in
from support.servers import running
from support.stores import publish, publisher_for
from support.wheels import add_built_wheel, cell_with, job_for
from uv import find_uv_bin

from wheelyard.model.axes import Selection
from wheelyard.publish.registries import wheels_by_channel
from wheelyard.store.kinds import open_store
from wheelyard.store.serving import StoreServer, serving_privately

JOBS = [job_for(cell_with(python=PYTHON, torch=torch)) for torch in ("2.10", "2.11")]
PASSWORD = "s3cret/p@ss"


@pytest.fixture(autouse=True)
def _no_other_index(index, monkeypatch):
    for name, value in main_index_variables(index.url).items():
        monkeypatch.setenv(name, value)


def fill(location):
    records = [add_built_wheel("built", job) for job in JOBS]
    publish(Path("built"), JOBS, location)
    return records


@pytest.fixture
def private(bucket, s3):
    s3.delete_bucket_policy(Bucket=bucket)
    fill(f"s3://{bucket}/top")
    assert requests.get(f"{open_store(f's3://{bucket}/top').hosting.url}/catalog.json", timeout=60).status_code == 403
    return f"s3://{bucket}/top"


@pytest.mark.parametrize("pip", [True, False])
def test_install_reads_a_private_bucket(private, pip, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):  # so that they are put back
        monkeypatch.setenv(name, os.environ.get(name, ""))
    make_environment("env", torch_wheel("2.11.0", "13.0"), pip=pip)
    wheelyard("install", "demo", "--index", private, "--python=env").ok()
    assert versions_in("env") == ["demo-1.0+cu130torch2.11", "torch-2.11.0"]
    wheelyard("doctor", "--index", private, "--python=env").ok()


def test_a_wrong_key_is_named(private, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2hunter2")
    ran = wheelyard("install", "demo", "--index", private)
    assert ran.status == 1
    assert "the credentials are wrong" in ran.stderr
    assert "hunter2" not in ran.text


def test_serve_gives_pip_a_private_bucket_and_nothing_beside_it(private, bucket, s3):
    s3.put_object(Bucket=bucket, Key="secret", Body=b"")
    with running(StoreServer(open_store(private), 0)) as url:
        run(sys.executable, "-m", "pip", "download", "--no-deps", "demo", "-i", f"{url}/cu130/torch2.11/simple").ok()
        assert [path.name.split("-")[1] for path in Path().glob("*.whl")] == ["1.0+cu130torch2.11"]
        answers = [
            requests.get(f"{url}/{path}", timeout=60) for path in ("", "cu130/torch2.11/simple/absent/", "..%2Fsecret")
        ]
        assert [answer.status_code for answer in answers] == [200, 404, 404]
        assert requests.get(url, headers={"Host": "example.com"}, timeout=60).status_code == 403


@pytest.mark.parametrize("server", ["serve", "install's relay"])
def test_another_user_of_the_machine_gets_nothing_even_with_the_url(private, server, monkeypatch):
    def status_for_a_stranger(url):
        if os.geteuid() == 0:
            command = ["curl", "--silent", "--noproxy", "*", "--output", os.devnull, "--write-out", "%{http_code}", url]
            return int(subprocess.run(command, user=65534, cwd="/", capture_output=True, check=True).stdout)
        monkeypatch.setattr(os, "geteuid", lambda: 65534)  # only root can be another user, so the server plays one
        return requests.get(url, timeout=60).status_code

    store = open_store(private)
    with running(StoreServer(store, 0)) if server == "serve" else serving_privately(store) as url:
        assert requests.get(f"{url}/catalog.json", timeout=60).status_code == 200
        assert status_for_a_stranger(f"{url}/catalog.json") == 403


@pytest.fixture(scope="module")
def devpi(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devpi")
    run(find_uv_bin(), "venv", "--python", sys.executable, folder / "env").ok()
    run(find_uv_bin(), "pip", "install", "--python", folder / "env", "devpi-server==6.22.0").ok()
    data = f"--serverdir={folder / 'data'}"
    run(folder / "env/bin/devpi-init", data, "--no-root-pypi", f"--root-passwd={PASSWORD}").ok()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        assert server.poll() is None, "devpi has stopped"
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/+api", timeout=60).ok

    command = [folder / "env/bin/devpi-server", data, "--host=127.0.0.1", f"--port={port}", "--offline-mode"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(is_ready)
            yield url
        finally:
            server.kill()


@pytest.fixture
def registry(devpi, monkeypatch):
    """A user with an index for torch 2.11, and none for 2.10."""
    user, headers = f"team{secrets.token_hex(4)}", {"Accept": "application/json"}
    admin = {"headers": headers, "auth": ("root", PASSWORD), "timeout": 60}
    requests.put(f"{devpi}/{user}", json={"password": PASSWORD}, **admin).raise_for_status()
    settings = {"bases": [], "volatile": False}
    requests.put(f"{devpi}/{user}/cu130torch2.11", json=settings, **admin).raise_for_status()
    monkeypatch.setenv("TWINE_USERNAME", user)
    monkeypatch.setenv("TWINE_PASSWORD", PASSWORD)
    return f"{devpi}/{user}/{{label}}"


def results(*arguments):
    ran = wheelyard("upload", *arguments, "--json")
    assert not any(secret in ran.text for secret in (PASSWORD, "s3cret", base64.b64encode(b"s3cret").decode()))
    return ran.status, [upload["result"] for upload in ran.json["uploads"]]


def test_pip_installs_from_devpi_what_was_uploaded_to_its_channels_index(registry):
    fill("wheelhouse")
    status, (absent, present) = results(registry)
    assert (status, present) == (1, "uploaded")
    assert "make that index" in absent
    assert results(registry, "--torch=2.11", f"--check-url={registry}/+simple") == (0, ["unchanged"])

    environment = make_environment("env", torch_wheel("2.11.0", "13.0"), pip=True)
    index = f"{registry.format(label='cu130torch2.11')}/+simple/"
    run(environment / "bin/python", "-m", "pip", "install", "demo", "--extra-index-url", index).ok()
    run(environment / "bin/python", "-c", "import demo").ok()
    assert versions_in("env") == ["demo-1.0+cu130torch2.11", "torch-2.11.0"]

    add_built_wheel("rival", JOBS[1], marker="rival")
    publish(Path("rival"), JOBS, "other")
    for options in ([], [f"--check-url={registry}/+simple"]):
        status, (result,) = results(registry, "--store=other", *options)
        assert status == 1
        assert "name" in result


def test_a_wrong_password_is_named_and_never_shown(registry):
    fill("wheelhouse")
    status, (result,) = results(registry.replace("://", "://someone:s3cret-wrong@"), "--torch=2.11")
    assert status == 1
    assert "TWINE_PASSWORD" in result


def test_two_channels_never_go_to_one_index():
    fill("wheelhouse")
    ran = wheelyard("upload", "http://127.0.0.1:1/{cuda}")
    assert ran.status == 2
    assert "would replace their users' torch" in ran.stderr


def test_a_private_buckets_users_are_given_a_command_that_can_read_it(private):
    write_matrix(Path(), {"demo": {"versions": "1.0"}}, python=PYTHON, store=private, private=True)
    (install,) = wheelyard("release", "--json").ok().json["install"]
    assert install["command"] == f"wheelyard install demo==1.0 --index {private}"


def test_a_wheel_with_no_torch_goes_to_the_selected_torchs_index():
    fill("wheelhouse")
    add_built_wheel("plain", job := job_for(cell_with(package="plain", torch="none")), requires=[])
    publish(Path("plain"), [job], "wheelhouse")
    found = wheels_by_channel(publisher_for("wheelhouse"), Selection({"torch": ("2.11",)}))
    assert {channel.path: [listed.wheel.project for listed in wheels] for channel, wheels in found.items()} == {
        "cu130/torch2.11": ["demo", "plain"]
    }
