"""`wheelyard check`, before a first real run."""

from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import wheelyard
from support.minio import s3_error

DEMO = {"demo": {"versions": "1.0"}}


def findings(packages=DEMO, *, repository="public", **keys):
    write_matrix(Path(), packages, **keys)
    ran = wheelyard("check", f"--github={repository}", "--json")
    assert ran.status == bool(ran.json["findings"])
    return [f"{finding['problem']}; {finding['fix']}" for finding in ran.json["findings"]]


def test_a_good_store_passes_twice_and_is_still_empty(location, site, kind):
    write_matrix(Path(), DEMO, store=location, url=site, exclude=[{"package": "demo", "reason": "no job to judge"}])
    expected = ["Pages is switched off, so the index would not be served"] if kind == "gitea" else []  # it has none
    for _ in range(2):
        ran = wheelyard("check", "--json")
        assert (ran.status, [finding["problem"] for finding in ran.json["findings"]]) == (len(expected), expected)
    assert wheelyard("audit").status == 2


def test_what_init_leaves_to_do_for_github(bucket, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    wheelyard("init", "--github", "--source=file:///home/me/wheelyard").ok()
    folder, source = findings()
    assert "it is a folder" in folder
    assert "from this machine" in source
    assert not Path("wheelhouse").exists()
    Path("scripts/requirements.txt").write_text("wheelyard @ git+https://example.com/wheelyard")
    assert findings(store=f"s3://{bucket}") == []


def test_a_credential_that_cannot_write(proxy, bucket):
    proxy.edit = lambda request: s3_error(403, "AccessDenied") if request.command == "PUT" else None
    (finding,) = findings(store=f"s3://{bucket}")
    assert "the credentials need to list, get and put" in finding


def test_a_service_that_ignores_conditions(proxy, bucket):
    proxy.edit = lambda request: request.headers.__delitem__("If-None-Match")
    (finding,) = findings(store=f"s3://{bucket}")
    assert "--single-writer" in finding


def test_a_bucket_that_is_not_public_unless_that_is_meant(bucket, s3):
    s3.delete_bucket_policy(Bucket=bucket)
    (finding,) = findings(store=f"s3://{bucket}")
    assert "answers 403" in finding
    assert "Block Public Access" in finding
    assert findings(store=f"s3://{bucket}", private=True) == []


def test_a_url_that_leads_elsewhere(bucket, minio):
    assert findings(store=f"s3://{bucket}/old") == []
    for url, words in [(f"{minio}/{bucket}/old", "something other than"), ("http://127.0.0.1:1", "cannot read it")]:
        (finding,) = findings(store=f"s3://{bucket}/new", url=url)
        assert words in finding


def test_a_host_that_answers_403_for_what_is_not_there(proxy, bucket):
    proxy.edit = lambda request: s3_error(403, "AccessDenied") if "absent" in request.path else None
    (finding,) = findings(store=f"s3://{bucket}")
    assert "s3:ListBucket" in finding


@pytest.mark.parametrize(("repository", "fix"), [("public", None), ("private", "set `shard_hours: 4`")])
def test_a_long_compile_needs_smaller_shards_in_a_private_repository(repository, fix, bucket):
    packages = {"flash-attn": {"versions": "2.8.3", "cpu_hours": 10}}
    keys = {"repository": repository, "store": f"s3://{bucket}", "gpus": ["8.0", "9.0", "10.0", "12.0"]}
    found = findings(packages, **keys)
    assert [fix in finding for finding in found] == ([True] if fix else [])
    assert findings(packages, **keys, shard_hours=4) == []


def test_a_file_too_large_for_the_runner_unless_that_is_ones_own(bucket):
    heavy = {"demo": {"versions": "1.0", "memory": "20GB"}}
    assert ["name one under `runners`" in finding for finding in findings(heavy, store=f"s3://{bucket}")] == [True]
    assert findings(heavy, store=f"s3://{bucket}", runners={"x86_64": "self-hosted"}) == []


def test_a_store_that_is_called_private_fails_while_anyone_can_read_it(bucket, s3):
    (finding,) = findings(store=f"s3://{bucket}", private=True)
    assert "answers with no sign-in" in finding
    s3.delete_bucket_policy(Bucket=bucket)
    assert findings(store=f"s3://{bucket}", private=True) == []
