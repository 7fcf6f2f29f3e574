"""`upload`, against a stand-in that answers as registries other than devpi are documented to."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Barrier, Lock

import pytest
from support.builds import write_matrix
from support.commands import WHEELYARD, run, wheelyard
from support.servers import running
from support.stores import publish
from support.wheels import add_built_wheel, job_for, write_wheel

SIGN_IN = "<!DOCTYPE html><html><form><input type=password></form></html>"


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.lock = {}, Lock()
        self.answer = None  # to every upload
        self.duplicate = (409, "already exists")
        self.together = Barrier(1)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        registry, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        form = message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
        (file,) = (part for part in form.get_payload() if part.get_filename())
        registry.together.wait(300)
        with registry.lock:
            if registry.answer or file.get_filename() in registry.files:
                return self.send(*registry.answer or registry.duplicate)
            registry.files[file.get_filename()] = hashlib.sha256(file.get_payload(decode=True)).hexdigest()
        return self.send(200, "")

    def do_GET(self):
        if "/simple/" not in self.path:
            return self.send(200, SIGN_IN)
        links = (f'<a href="/{name}#sha256={sha256}">{name}</a>' for name, sha256 in self.server.files.items())
        return self.send(200, "".join(links))

    def send(self, status, text):
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", "Content-Length": len(text), "Location": "/login"}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setenv("TWINE_PASSWORD", "dummy")
    registry = Registry()
    with running(registry) as registry.url:
        yield registry


@pytest.fixture
def wheel():
    record = add_built_wheel("built", job_for())
    publish(Path("built"), [job_for()], "wheelhouse")
    return record


def upload(registry, *options):
    ran = run(*WHEELYARD, "upload", registry.url, "--json", *options)
    return ran.status, *(upload["result"] for upload in ran.json["uploads"])


@pytest.mark.parametrize("answer", [(200, SIGN_IN), (302, "")], ids=["a page", "a redirect"])
def test_a_sign_in_page_is_no_upload(registry, wheel, answer):
    registry.answer = answer
    status, result = upload(registry)
    assert status == 1
    assert "signing in" in result


@pytest.mark.parametrize(
    "duplicate",
    [
        (409, "exists"),
        (400, "Repository does not allow updating assets"),
        (403, "Not enough permissions to overwrite artifact"),
    ],
    ids=["devpi", "Nexus", "Artifactory"],
)
def test_two_uploads_at_once_both_succeed_and_another_file_of_that_name_is_named(registry, wheel, duplicate):
    registry.duplicate, registry.together = duplicate, Barrier(2)
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(upload, [registry] * 2)) == [(0, "unchanged"), (0, "uploaded")]
    registry.files[wheel.filename], registry.together = "0" * 64, Barrier(1)
    assert upload(registry) == (1, "the registry has another file under this name")


def test_codeartifacts_refusal_of_a_version_that_its_upstream_has(registry, wheel):
    registry.answer = 409, "The package version exists in an upstream repository"
    status, result = upload(registry)
    assert status == 1
    assert "no upstream" in result
    assert "--check-url" not in result


def test_a_vendors_wheel_with_a_capital_in_its_name_is_really_sent(registry, index):
    vended = write_wheel("wheels", "Vended-1.0-py3-none-manylinux_2_28_x86_64.whl", requires=["torch"])
    index.add(vended.name, vended.read_bytes(), folder="vendor")
    source = {"wheels": f"{index.root}/vendor", "copy": True}
    write_matrix(Path(), {"vended": {"versions": "1.0", "source": source}}, mirrors={"pypi": index.url})
    wheelyard("release").ok()
    assert (upload(registry), list(registry.files)) == ((0, "uploaded"), [vended.name])


def test_a_yanked_wheel_is_not_sent_and_is_named_if_the_registry_still_offers_it(registry, wheel):
    check = f"--check-url={registry.url}/simple"
    wheelyard("yank", wheel.filename, "--reason=wrong").ok()
    assert upload(registry, check) == (0,)
    registry.files[wheel.filename] = wheel.sha256
    status, result = upload(registry, check)
    assert status == 1
    assert "the registry still offers it" in result
