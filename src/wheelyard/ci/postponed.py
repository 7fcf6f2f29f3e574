"""Builds that a run did not finish publishing to its store on GitHub. They wait in its artifacts for the next run."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote

from wheelyard.ci.steps import BUILT, job_of_this_run, publish_job
from wheelyard.model.errors import MachineError, StoreError, WheelyardError
from wheelyard.model.reports import Notice
from wheelyard.model.text import MB
from wheelyard.model.urls import Mirrors
from wheelyard.publish.built_folders import FolderPublisher
from wheelyard.publish.publisher import Publication
from wheelyard.sources.downloads import TIMEOUT, new_session, reaching
from wheelyard.store.github.store import POSTPONED, GitHubStore


@dataclass(frozen=True)
class PostponedBuild:
    """What `ci publish` was given. The digests are kept here, where no builder can change them."""

    run_id: str
    job_id: str
    name: str  # as in the names of its artifacts
    is_shard: bool
    plan_sha256: str
    built_sha256: str
    tests_sha256: str

    @property
    def key(self) -> str:
        return f"{POSTPONED}{self.run_id}-{self.name}.json"


@contextmanager
def postponed_unless_finished(build: PostponedBuild, store: GitHubStore) -> Iterator[None]:
    """Notes a build on the branch while it is being published. However that stops, the next run finds the note."""
    store.branch.write(build.key, json.dumps(asdict(build)).encode())
    try:
        yield
    except StoreError as error:
        raise StoreError(f"{error}. The build is kept, and the next run publishes it") from None
    store.branch.delete(build.key)


def publish_postponed(store: GitHubStore, publisher: FolderPublisher) -> Iterator[Publication]:
    """Publishes each postponed build. One that fails stops no other, and its cells are planned again."""
    keys = store.branch.keys(POSTPONED)
    for key, document in zip(keys, store.branch.read_many(keys), strict=True):
        try:
            if document:
                yield _publish(PostponedBuild(**json.loads(document.content)), store, publisher)
        except (StoreError, MachineError) as error:
            store.branch.staged.clear()  # a wheel must not be listed without its metadata
            publisher.report(Notice(f"{key} is kept for the next run: {error}"))
            continue
        except (WheelyardError, zipfile.BadZipFile) as error:
            publisher.report(Notice(f"{key} is given up: {error}"))
        store.branch.delete(key)


def _publish(build: PostponedBuild, store: GitHubStore, publisher: FolderPublisher) -> Publication:
    with publisher.context.cache.scratch() as scratch, chdir(scratch):
        _download(store, build.run_id, "plan", Path())
        _download(store, build.run_id, f"built-{build.name}-wheels", BUILT)
        if build.tests_sha256:
            _download(store, build.run_id, f"built-{build.name}-tests", BUILT)
        job = job_of_this_run(build.job_id, build.plan_sha256)
        return publish_job(job, (build.built_sha256, build.tests_sha256), build.is_shard, publisher)


def _download(store: GitHubStore, run_id: str, name: str, folder: Path) -> None:
    found = store.api.find(f"find the artifact {name}", f"actions/runs/{run_id}/artifacts?name={quote(name)}")
    artifacts = [artifact for artifact in found["artifacts"] if not artifact["expired"]] if found else []
    if not artifacts:
        raise WheelyardError(f"its artifact {name} has expired")
    url = max(artifacts, key=lambda artifact: artifact["id"])["archive_download_url"]
    headers = {"Authorization": f"Bearer {store.api.repository.token}"}  # a redirect to another host drops it
    archive = Path(f"{name}.zip")
    with (
        new_session() as session,
        reaching(f"download the artifact {name}", Mirrors()),
        session.get(url, headers=headers, stream=True, timeout=TIMEOUT) as answer,
        archive.open("wb") as file,
    ):
        answer.raise_for_status()
        file.writelines(answer.iter_content(MB))
    with zipfile.ZipFile(archive) as files:
        files.extractall(folder)
    archive.unlink()
