"""What GitHub does to uploads, and Gitea does not."""

import random
import re
from pathlib import Path

import pytest
from support.commands import wheelyard
from support.github import TOKEN, Limits
from support.stores import assert_links_hold, keys_at, links, publish, publish_version
from support.wheels import add_built_wheel, cell_with, job_for

from wheelyard.model.errors import InputError, StoreError
from wheelyard.publish.publisher import Result
from wheelyard.store.github import files, uploads
from wheelyard.store.github.repository import Repository
from wheelyard.store.kinds import open_store
from wheelyard.store.layout import file_key
from wheelyard.system.files import sha256_of

TAG = "wheels-demo-cu130torch2.11"


def audit(repository):
    findings = wheelyard("audit", "--deep", "--json", "--store", repository.location).json["findings"]
    return [finding["problem"] for finding in findings]


def prune(repository):
    ran = wheelyard("prune", "--delete", "--orphan-days=0", "--json", "--store", repository.location).ok()
    return [file["why"] for file in ran.json["files"]]


def left_by_a_dead_publisher(repository, **options):
    record = add_built_wheel("dead", job_for(), **options)
    key = file_key(record.sha256, record.filename)
    open_store(repository.location).files.upload(key, Path("dead", record.filename), record.sha256)


def test_a_wheel_keeps_its_name_beside_its_metadata_and_a_jobs_objects_are_one_asset(github, repository):
    record = publish_version("1.0", repository.location, objects=30)
    assets = repository.assets()
    assert assets[TAG] == [record.filename, f"{record.filename}.metadata"]
    assert len(assets["objects-demo"]) == 1
    assert audit(repository) == []


def test_reading_needs_no_token_and_no_request_of_the_api(github, repository, monkeypatch):
    record = publish_version("1.0", repository.location, objects=2)
    monkeypatch.delenv("GITHUB_TOKEN")
    github.requests.clear()
    store = open_store(repository.location)
    assert store.files.sha256(file_key(record.sha256, record.filename)) == record.sha256
    assert [store.files.sha256(key) in key for key in store.files.keys("objects/")] == [True, True]
    assert not [path for _, path in github.requests if path.startswith("/api/")]


@pytest.mark.parametrize("gives_digests", [True, False])
@pytest.mark.parametrize("marker", ["", "another build"])
def test_a_name_that_a_dead_publisher_took_costs_the_next_nothing(github, repository, marker, gives_digests):
    github.gives_digests = gives_digests
    left_by_a_dead_publisher(repository, marker=marker)
    record = publish_version("1.0", repository.location)
    assert prune(repository) == (["no record names it"] if marker else [])
    ours = [record.filename, f"{record.filename}.metadata"]
    assert repository.assets() == ({TAG: [], f"{TAG}_2": ours} if marker else {TAG: ours})
    assert audit(repository) == []


@pytest.mark.parametrize("server", ["github", "gitea"])
def test_a_rival_that_uploads_and_publishes_meanwhile_keeps_the_name_and_its_bytes(server, request):
    repository = request.getfixturevalue(server).new_repository()
    publish_version("0.1", repository.location)
    slow = open_store(repository.location)
    assert slow.releases.find(TAG)  # and so it has seen that the name is free
    winner = publish_version("1.0", repository.location, marker="winner")
    add_built_wheel("slow", job_for())
    assert [result for _, result in publish(Path("slow"), [job_for()], slow).wheels] == [Result.LOST]
    store = keys_at(repository.location, repository)
    assert winner.sha256 in links(store)[winner.filename].url
    assert_links_hold(store)


@pytest.mark.parametrize("broken", [".whl", ".metadata", ".pack"])
def test_a_broken_upload_is_tried_again_and_pruned(github, repository, clock, broken):
    endings = [broken]

    def break_once(request):
        if request.command == "POST" and endings and request.path.endswith(endings[0]):
            github.breaks_uploads = len([endings.pop()])

    github.edit = break_once
    publish_version("1.0", repository.location, objects=1)
    assert (endings, audit(repository), prune(repository)) == ([], [], [])  # it may yet be a rival's, and finish
    clock.sleep(25 * 3600)
    assert prune(repository) == ([] if broken == ".metadata" else ["an unfinished upload"])
    assert sum(map(len, repository.assets().values())) == 3


def test_uploads_and_pushes_whose_answers_are_lost_are_made_once(github, repository, clock):
    seen = set()

    def drop_each_first_answer(request, answer):
        is_write = request.command == "POST" and not request.path.endswith("git-upload-pack") and answer[0] < 300
        if is_write and (request.path, request.body) not in seen:
            seen.add((request.path, request.body))
            return None
        return answer

    github.amend = drop_each_first_answer
    publish_version("1.0", repository.location, objects=1)
    assert (sum(map(len, repository.assets().values())), audit(repository)) == (3, [])


def test_a_wheel_that_github_would_rename_or_cannot_hold_is_refused_and_stops_no_other(github, repository, monkeypatch):
    jobs = [job_for(cell_with(version=version)) for version in ("1!1.0", "2.0", "3.0")]
    for job, marker in zip(jobs, ["", "large" * 1000, ""], strict=True):
        last = add_built_wheel("built", job, marker=marker)
    monkeypatch.setattr(files, "LARGEST_ASSET", 5000)
    publication = publish(Path("built"), jobs, repository.location)
    renamed, large = publication.refusals
    assert [failure.phase for failure in publication.failures] == ["publishing"] * 2  # so neither is built again
    assert "GitHub renames it to demo-1.1.0+cu130" in renamed
    assert "only files under 2 GiB" in large
    assert repository.assets() == {TAG: [last.filename, f"{last.filename}.metadata"]}


def test_adopt_and_copy_go_on_past_a_wheel_that_github_cannot_hold_and_fail(github, repository, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_ASSET", 5000)
    large = publish_version("1.0", "source", marker=random.Random(0).randbytes(9000).hex())
    small = publish_version("2.0", "source")
    wheelyard("yank", large.filename, "--reason=wrong", "--store=source").ok()
    adopt = ["adopt", "1.0", "2.0", "--cuda=13.0", "--torch=2.11", "--no-import", "--store"]
    for command, other in ((adopt, repository), (["copy", "source"], github.new_repository())):
        assert wheelyard(*command, other.location).status == 1
        assert list(links(keys_at(other.location, other))) == [small.filename]


def test_only_one_publisher_ever_asks_for_a_tag(github, repository, clock):
    assert open_store(repository.location).uploads.claim_tag(TAG) is None
    publish_version("1.0", repository.location)
    assert (list(repository.assets()), clock.elapsed >= 2) == ([f"{TAG}_2"], True)


def test_a_deleted_release_of_objects_is_harmless_and_they_are_stored_again(repository):
    publish_version("1.0", repository.location, objects=1)
    del repository.releases["objects-demo"]
    assert audit(repository) == ["this object is damaged or gone"]
    publish_version("2.0", repository.location, objects=1)
    publish(Path("1.0"), [job_for()], repository.location)
    assert audit(repository) == []


def test_an_old_orphan_that_is_published_while_prune_looks_at_it_is_no_second_copy(github, repository):
    publish_version("0.1", repository.location)
    left_by_a_dead_publisher(repository)
    store = open_store(repository.location)
    sha256_of = store.releases.sha256_of

    def overtaken(release, asset):
        publish_version("1.0", repository.location)
        store.branch.fetch()
        return sha256_of(release, asset)

    store.releases.sha256_of = overtaken
    assert store.files.unfinished_uploads() == []


def test_every_fetch_carries_the_token_and_waits_if_it_is_throttled(github, repository, clock):
    tokens = []

    def throttle_once(request):
        tokens.extend([request.token] if ".git/" in request.path else [])
        return (429, b"") if len(github.requests) == 1 else None

    github.edit = throttle_once
    publish_version("1.0", repository.location)
    assert (set(tokens), clock.elapsed >= 60) == ({TOKEN}, True)


def test_a_full_or_immutable_release_is_followed_by_another_and_all_are_found(github, repository, monkeypatch):
    monkeypatch.setattr(files, "MOST_ASSETS", 2)
    github.most_listed = 1
    for version in ("1.0", "2.0"):
        publish_version(version, repository.location)
    monkeypatch.setattr(files, "MOST_ASSETS", 900)
    for release in repository.releases.values():
        release["immutable"] = True
    publish_version("3.0", repository.location)
    assert list(repository.assets()) == [TAG, f"{TAG}_2", f"{TAG}_3"]
    assert audit(repository) == []


@pytest.mark.parametrize(
    ("setting", "fix"), [("is_private", "make the repository public"), ("is_immutable", "switch off")]
)
def test_a_repository_that_cannot_serve_wheels_gets_none(github, repository, setting, fix):
    setattr(repository, setting, True)
    with pytest.raises(StoreError, match=fix):
        publish_version("1.0", repository.location)
    assert not any(repository.assets().values())


@pytest.mark.parametrize(
    ("limits", "says_retry_after", "limit", "least_wait"),
    [
        ({"requests": 3}, False, "primary", 3500),
        ({"creations_a_minute": 2}, True, "secondary", 60),
        ({"creations_an_hour": 2}, False, "secondary", 3600),
    ],
    ids=["primary", "secondary", "secondary with no header"],
)
def test_a_limited_publisher_waits_and_goes_on(github, repository, clock, limits, says_retry_after, limit, least_wait):
    github.limits = Limits(**limits)
    github.limits.says_retry_after = says_retry_after
    record = publish_version("1.0", repository.location)
    assert list(github.limits.refusals) == [limit]
    assert github.limits.refusals[limit] <= 7
    assert clock.elapsed >= least_wait
    assert list(links(keys_at(repository.location, repository))) == [record.filename]


def test_publishers_that_know_nothing_of_each_other_keep_under_the_limit(github, repository, clock, monkeypatch):
    monkeypatch.setattr(uploads, "MOST_CREATIONS", {3600: 4})
    github.limits = Limits(creations_an_hour=6)
    for version in range(4):
        publish_version(str(version), repository.location)
    assert (len(github.limits.creations), github.limits.refusals) == (9, {})


def test_the_token_is_in_no_message_and_on_no_command_line(github, repository, monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
    publish_version("1.0", repository.location)
    github.edit = lambda request: (403, b"no") if request.command == "POST" else None
    ran = wheelyard("yank", "--package=demo", "--version=1.0", "--reason=x", "--store", repository.location)
    assert re.search(r"403.*set GITHUB_TOKEN", ran.stderr)
    assert TOKEN not in ran.text + (tmp_path / "trace").read_text()


@pytest.mark.parametrize(
    ("location", "site"),
    [
        ("github://Ada/Wheels", "https://ada.github.io/Wheels"),
        ("GitHub://ada/wheels.git/", "https://ada.github.io/wheels"),
        ("github://Ada/ada.github.io", "https://ada.github.io"),
    ],
)
def test_a_repositorys_site(location, site, monkeypatch):
    monkeypatch.delenv("GITHUB_SERVER_URL")
    assert Repository.at(location).site_url == site


@pytest.mark.parametrize(
    "location", ["github://ada", "github:ada/wheels", "github://a/b/c", "github://a/..", "https://github.com/a/b"]
)
def test_what_is_not_a_repository_is_told_the_form(location):
    with pytest.raises(InputError, match="github://OWNER/REPO"):
        open_store(location)


def test_prune_leaves_alone_a_release_of_the_repositorys_own_whatever_its_tag(github, repository):
    publish_version("1.0", repository.location)
    releases = open_store(repository.location).releases
    (path := Path("mylib-1.0-py3-none-any.whl")).write_bytes(b"made by hand")
    releases.put(releases.create_for_files("wheels-2025"), path.name, path, sha256_of(path), may_replace=False)
    assert (prune(repository), repository.assets()["wheels-2025"]) == ([], [path.name])


def test_the_same_objects_are_listed_for_each_version_that_uploads_them(repository):
    (path := Path("object")).write_bytes(b"code")
    keys = [f"objects/demo/{version}/a.obj" for version in ("1.0", "1.0.post1")]
    for key in keys:
        open_store(repository.location).files.upload(key, path, sha256_of(path))
    assert open_store(repository.location).files.keys("objects/") == sorted(keys)
