"""What only a bucket has, and through a proxy, what AWS and others do that MinIO does not."""

import os
import random
import socket
from pathlib import Path

import pytest
import requests
from support.commands import wheelyard
from support.minio import s3_error
from support.stores import PAGE, assert_links_hold, contents, links, publish
from support.wheels import add_built_wheel, cell_with, job_for

from wheelyard.cli.config import CommandConfig
from wheelyard.model.errors import StoreError
from wheelyard.model.text import MB
from wheelyard.publish.publisher import Result
from wheelyard.store import bucket as bucket_module
from wheelyard.store.kinds import open_store
from wheelyard.system.files import sha256_of

JOB, BUILT = job_for(), Path("built")


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr("wheelyard.store.s3_client._FIRST_PAUSE_SECONDS", 0.0001)


def test_headers_and_both_keys_of_a_page(bucket):
    store = open_store(f"s3://{bucket}").records
    record = add_built_wheel(BUILT, JOB)
    publish(BUILT, [JOB], f"s3://{bucket}")

    def headers(key):
        answer = requests.get(f"{os.environ['AWS_ENDPOINT_URL']}/{bucket}/{key.replace('+', '%2B')}")
        return answer.headers["Content-Type"], answer.headers["Cache-Control"]

    folder = PAGE.removesuffix("index.html")
    assert headers(PAGE) == headers(folder) == ("text/html; charset=utf-8", "no-cache")
    assert store.read(PAGE).content == store.read(folder).content
    assert headers(f"{folder}index.json") == ("application/vnd.pypi.simple.v1+json", "no-cache")
    assert headers(f"files/{record.sha256}/{record.filename}") == (
        "application/octet-stream",
        "public, max-age=31536000, immutable",
    )


def test_listings_are_followed_to_their_last_page(proxy, bucket):
    store = open_store(f"s3://{bucket}").records
    keys = [f"records/{number}" for number in range(7)]
    for key in keys:
        store.write(key, b"")
    proxy.edit = lambda request: setattr(request, "path", f"{request.path}&max-keys=2")
    proxy.requests.clear()
    assert store.keys("records/") == keys
    assert len(proxy.requests) == 4


@pytest.mark.parametrize("seed", range(3))
def test_refusals_and_lost_answers_are_retried(proxy, bucket, seed, monkeypatch):
    chance = random.Random(seed)
    errors = [(409, "ConditionalRequestConflict"), (429, "TooManyRequests"), (500, "InternalError"), (503, "SlowDown")]
    proxy.edit = lambda request: s3_error(*chance.choice(errors)) if chance.random() < 0.15 else None
    proxy.amend = lambda request, answer: None if chance.random() < 0.1 else answer
    store = open_store(f"s3://{bucket}").records
    add_built_wheel(BUILT, JOB)
    assert [result for _, result in publish(BUILT, [JOB], f"s3://{bucket}").wheels] == [Result.PUBLISHED]
    assert len(links(store)) == 1
    assert_links_hold(store)


def test_a_part_spoilt_on_the_way_is_sent_again_and_a_lost_completion_is_recognised(proxy, bucket, monkeypatch):
    monkeypatch.setattr(bucket_module, "PART_SIZE", 5 * MB)
    faults = {"spoil", "lose"}

    def spoil(request):
        if "partNumber=2" in request.path and "spoil" in faults:
            faults.remove("spoil")
            request.body = b"!" + request.body[1:]

    def lose(request, answer):
        is_completion = request.command == "POST" and "uploadId" in request.path
        return faults.remove("lose") if is_completion and "lose" in faults else answer

    proxy.edit, proxy.amend = spoil, lose
    Path("file").write_bytes(bytes(6 * MB))
    store = open_store(f"s3://{bucket}").records
    store.upload("files/x", Path("file"), sha256_of(Path("file")))
    assert (store.sha256("files/x"), faults) == (sha256_of(Path("file")), set())


def test_if_match_on_a_missing_key_is_a_lost_race(proxy, bucket):
    store = open_store(f"s3://{bucket}").records
    proxy.edit = lambda request: s3_error(404, "NoSuchKey") if request.path.endswith("/gone") else None
    assert not store.write_if("gone", b"", '"etag"')


@pytest.mark.parametrize("error", [(403, "AccessDenied"), (503, "SlowDown"), (404, "NoSuchBucket")])
def test_an_error_is_never_taken_for_an_empty_store(proxy, bucket, error):
    store = open_store(f"s3://{bucket}").records
    proxy.edit = lambda request: s3_error(*error)
    for attempt in (lambda: store.read(PAGE), lambda: store.keys("records/")):
        with pytest.raises(StoreError):
            attempt()


def ignore_conditions(request):
    del request.headers["If-Match"], request.headers["If-None-Match"]


def ignore_if_match(request):
    del request.headers["If-Match"]


def refuse_conditions(request):
    return s3_error(501, "NotImplemented") if {"If-Match", "If-None-Match"} & set(request.headers) else None


@pytest.mark.parametrize("service", [ignore_conditions, ignore_if_match, refuse_conditions])
def test_without_conditional_writes_only_a_single_writer_publishes(proxy, bucket, service):
    proxy.edit = service
    add_built_wheel(BUILT, JOB)
    with pytest.raises(StoreError, match="--single-writer"):
        publish(BUILT, [JOB], open_store(f"s3://{bucket}"))
    hosted = open_store(f"s3://{bucket}", single_writer=True)
    store = hosted.records
    assert store.keys("files/") == []
    publish(BUILT, [JOB], hosted)
    add_built_wheel("rival", JOB, marker="rival")
    assert [result for _, result in publish(Path("rival"), [JOB], hosted).wheels] == [Result.LOST]
    assert len(links(store)) == 1


@pytest.mark.parametrize(
    ("name", "variables", "cause"),
    [
        ("no-such-bucket", {}, "the bucket does not exist"),
        (None, {"AWS_SECRET_ACCESS_KEY": "hunter2hunter2"}, "the credentials are wrong"),
        (None, {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}, "does not answer"),
    ],
)
def test_a_bad_set_up_is_one_line(bucket, monkeypatch, name, variables, cause):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    ran = wheelyard("index", "--store", f"s3://{name or bucket}")
    (line,) = ran.text.splitlines()
    assert ran.status == 1
    assert cause in line
    assert "hunter2" not in line


def listing(body):
    return f"<ListBucketResult><Name>BUCKET</Name>{body}</ListBucketResult>"


@pytest.mark.parametrize(
    "body",
    [
        "",
        "<html><body>Sign in</body></html>",
        listing("<IsTruncated>true</IsTruncated>"),
        listing("<IsTruncated>false</IsTruncated><KeyCount>2</KeyCount>"),
        listing("<IsTruncated>false</IsTruncated><Prefix>other/</Prefix>"),
    ],
)
def test_a_false_listing_is_an_error_and_no_page_is_written(proxy, bucket, body):
    hosted, later = open_store(f"s3://{bucket}"), job_for(cell_with(version="2.0"))
    add_built_wheel(BUILT, JOB)
    publish(BUILT, [JOB], hosted)
    before = contents(hosted.records)
    proxy.edit = lambda request: (
        (200, {}, body.replace("BUCKET", bucket).encode()) if "list-type" in request.path else None
    )
    add_built_wheel("later", later)
    for command in (["index"], ["adopt", "later", "--cuda=13.0", "--torch=2.11", "--no-import"]):
        ran = wheelyard(*command, f"--store=s3://{bucket}")
        assert ran.status == 1, ran.text
        assert "the reply is not S3's" in ran.stderr, ran.text
    proxy.edit = lambda request: None
    assert contents(hosted.records) == before


def test_a_listing_that_lacks_what_was_just_written_is_an_error(proxy, bucket):
    empty = listing("<IsTruncated>false</IsTruncated>").replace("BUCKET", bucket).encode()
    proxy.edit = lambda request: (200, {}, empty) if "list-type" in request.path else None
    add_built_wheel(BUILT, JOB)
    with pytest.raises(StoreError, match="which was just written"):
        publish(BUILT, [JOB], f"s3://{bucket}")


def test_a_reply_with_no_etag_is_an_error(proxy, bucket):
    store = open_store(f"s3://{bucket}").records
    store.write("key", b"")
    proxy.amend = lambda request, answer: (
        answer[0],
        {k: v for k, v in answer[1].items() if k.lower() != "etag"},
        answer[2],
    )
    for attempt in (lambda: store.read("key"), lambda: store.write("key", b"")):
        with pytest.raises(StoreError, match="it has no ETag"):
            attempt()


def test_a_server_that_never_answers_gets_a_notice_and_three_tries(monkeypatch, caplog):
    monkeypatch.setattr("wheelyard.store.s3_client._SILENT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        assert "does not answer (ReadTimeoutError)" in wheelyard("audit", "--store=s3://bucket").stderr
        server.setblocking(False)
        for _ in range(3):
            server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()
    assert [message.endswith("does not answer; trying again") for message in caplog.messages] == [True]


def test_the_listings_of_adopt_do_not_grow_with_its_wheels(proxy, bucket):
    counts = []
    for versions in (range(1), range(1, 2), range(2, 8)):
        for version in versions:
            add_built_wheel(f"from-{versions.start}", job_for(cell_with(version=f"{version}.0")))
        proxy.requests.clear()
        options = ["--cuda=13.0", "--torch=2.11", "--no-import", f"--store=s3://{bucket}"]
        wheelyard("adopt", f"from-{versions.start}", *options).ok()
        counts.append(sum("list-type" in path for _, path in proxy.requests))
    assert counts[1] == counts[2] <= 3


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({"AWS_DEFAULT_REGION": "us-east-1"}, "https://wheels.s3.amazonaws.com/a"),
        ({"AWS_DEFAULT_REGION": "eu-west-1"}, "https://s3.eu-west-1.amazonaws.com/wheels/a"),
    ],
)
def test_on_aws_the_stores_address_holds_if_the_region_was_left_at_its_default(monkeypatch, variables, url):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert open_store("s3://wheels/a").hosting.url == url  # opening it makes no request


def test_r2s_own_address_is_not_given_to_users_in_silence(monkeypatch, capsys):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "https://account.r2.cloudflarestorage.com")
    assert CommandConfig(None, "s3://wheels").url_for_users  # which makes no request
    assert "set `url`" in capsys.readouterr().err
