"""`audit --url`, against a proxy that makes each hosting mistake."""

from pathlib import Path

import pytest
from support.commands import wheelyard
from support.minio import s3_error
from support.stores import publish
from support.wheels import add_built_wheel, job_for

from wheelyard.store.kinds import open_store

JOB = job_for(pythons=("3.11", "3.12"))


@pytest.fixture
def audit(proxy, bucket, minio, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio)
    add_built_wheel("built", JOB)
    publish(Path("built"), [JOB], open_store(f"s3://{bucket}"))

    def audit(*options):
        ran = wheelyard("audit", "--url", f"{proxy.url}/{bucket}/", "--json", *options)
        assert ran.status == any(not finding["harmless"] for finding in ran.json["findings"])
        return ran.status, " ".join(f"{finding['problem']}; {finding['fix']}" for finding in ran.json["findings"])

    return audit


def test_a_good_host(audit):
    assert audit() == (0, "")


def test_403_for_a_missing_project(audit, proxy):
    proxy.amend = lambda request, answer: s3_error(403, "AccessDenied") if answer[0] == 404 else answer
    status, text = audit()
    assert status == 1
    assert "gives 403, not 404, which stops uv" in text
    assert "s3:ListBucket" in text


def test_a_wrong_content_type(audit, proxy):
    proxy.amend = lambda request, answer: (answer[0], answer[1] | {"Content-Type": "binary/octet-stream"}, answer[2])
    status, text = audit()
    assert status == 1
    assert "content type binary/octet-stream" in text


def test_plus_read_as_a_space_is_harmless_until_a_cdn_decodes_our_links(audit, proxy):
    proxy.edit = lambda request: setattr(request, "path", request.path.replace("+", "%20"))
    status, text = audit()
    assert status == 0
    assert "read as a space" in text
    proxy.edit = lambda request: setattr(request, "path", request.path.replace("%2B", "%20"))
    status, text = audit()
    assert status == 1
    assert "pass %2B on unchanged" in text


@pytest.mark.parametrize(
    ("ending", "expected"), [("/demo/", "serve index.html for a folder"), (".metadata", ".metadata is not served")]
)
def test_something_that_is_not_served(audit, proxy, ending, expected):
    proxy.edit = lambda request: s3_error(404, "NoSuchKey") if request.path.endswith(ending) else None
    status, text = audit()
    assert status == 1
    assert expected in text


@pytest.mark.parametrize("ignores_queries", [False, True])
def test_a_stale_page(audit, proxy, bucket, ignores_queries):
    cache = {}
    proxy.amend = lambda request, answer: cache.setdefault(
        request.path.partition("?" if ignores_queries else " ")[0], answer
    )
    assert audit() == (0, "")
    add_built_wheel("built", JOB, JOB.cells[1])
    publish(Path("built"), [JOB], open_store(f"s3://{bucket}"))
    status, text = audit("--store", f"s3://{bucket}") if ignores_queries else audit()
    assert status == 1
    assert "a page is stale" in text
