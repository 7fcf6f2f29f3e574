"""Publishing, and reading a store as an installer would."""

import hashlib
import itertools
import posixpath
import re
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from pypi_simple import RepositoryPage

from support.commands import wheelyard
from support.github import artifact_id
from support.wheels import add_built_wheel, add_object, cell_with, job_for
from wheelyard.jobs.records import record_to_json
from wheelyard.model.axes import python_tag
from wheelyard.model.cells import Cell
from wheelyard.model.platforms import known_platforms
from wheelyard.model.urls import Mirrors
from wheelyard.model.usage import Usage
from wheelyard.publish.built_folders import FolderPublisher
from wheelyard.publish.publisher import Publisher
from wheelyard.store.folder import FolderStore
from wheelyard.store.github.branch import BRANCH
from wheelyard.store.github.store import GitHubStore
from wheelyard.store.github.uploads import UPLOADS
from wheelyard.store.hosting import Hosting
from wheelyard.store.interface import ListedFile, Store
from wheelyard.store.kinds import open_store
from wheelyard.store.layout import OBJECTS, record_key
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context
from wheelyard.wheels.built import BuiltFolder

PAGE = "cu130/torch2.11/simple/demo/index.html"


def publish(folder, jobs, store):
    """`store` is a location, a folder store, or what `open_store` returns."""
    if not isinstance(store, Store):
        store = open_store(str(store.root) if isinstance(store, FolderStore) else store)
    context = Context(Cache.from_environment(), Mirrors())
    return FolderPublisher(Publisher(store), context, lambda event: None).publish(BuiltFolder(folder), jobs)


def publish_version(version, location, *, objects=0, **options):
    """Builds demo in a folder of that name, publishes it, and returns its record."""
    job, folder = job_for(cell_with(version=version, **options.pop("axes", {}))), options.pop("folder", version)
    made = [add_object(folder, job, f"kernel {number}") for number in range(objects)]
    record = add_built_wheel(folder, job, objects=made, **options)
    assert publish(Path(folder), [job], location).refusals == []
    return record


def store_in(keys, hosting=None):
    """A store whose three parts are all these keys."""
    return Store(keys, keys, keys, hosting or Hosting("file:///store"))


def keys_at(location, repository=None):
    """All of a store's keys as one part, through which a test looks at it or damages it."""
    store = open_store(location)
    return _RepositoryKeys(store, repository) if isinstance(store, GitHubStore) else store.records


class _RepositoryKeys:
    def __init__(self, store, repository):
        self._store, self._ref = store, repository.folder / "refs/heads" / BRANCH

    def __getattr__(self, name):
        return lambda key, *rest: getattr(self._fresh.part_with(key), name)(key, *rest)

    @property
    def _fresh(self):
        if self._ref.exists() and self._ref.read_text().strip() != self._store.branch.commit.id:
            self._store.branch.fetch()
        return self._store

    def read_many(self, keys):
        documents = self._fresh.branch.read_many(keys)
        return [document or self.read(key) for key, document in zip(keys, documents, strict=True)]

    def keys(self, prefix):
        return [entry.key for entry in self.entries(prefix)]

    def entries(self, prefix):
        keys = [key for key in self._fresh.branch.keys(prefix) if not key.startswith(UPLOADS)]
        sizes = [len(document.content) for document in self._store.branch.read_many(keys)]
        documents = [ListedFile(key, size, None) for key, size in zip(keys, sizes, strict=True)]
        return sorted([*documents, *self._store.files.entries(prefix)], key=lambda entry: entry.key)

    def unfinished_uploads(self):
        return self._fresh.files.unfinished_uploads()

    def upload(self, key, file, sha256):
        self._fresh.files.upload(key, file, sha256)
        self._store.files.flush()

    def write(self, key, content):
        if key.startswith(OBJECTS):
            self._fresh.files.delete(ListedFile(key, 0, None))
        self._fresh.part_with(key).write(key, content)

    def delete(self, entry):
        self._fresh.files.delete(entry) if entry.modified else self._fresh.branch.delete(entry.key)


def deploy(location, github):
    """Does what the workflow Pages does."""
    commit = re.search(r"commit=(\w+)", wheelyard("ci", "site", "--store", location).ok().stdout)[1]
    (github.artifacts / "github-pages").mkdir(parents=True, exist_ok=True)
    shutil.move("artifact.tar", github.artifacts / "github-pages/artifact.tar")
    options = [f"--commit={commit}", f"--artifact-id={artifact_id('github-pages')}"]
    return wheelyard("ci", "deploy", *options, "--store", location)


def publisher_for(folder):
    return Publisher(open_store(str(folder)))


def links(store, page=PAGE):
    stored = store.read(page)
    return {link.text: link for link in RepositoryPage.from_html(stored.content).links} if stored else {}


def assert_links_hold(store, page=PAGE):
    for link in (link for name, link in links(store, page).items() if name.endswith(".whl")):
        path, _, sha256 = link.url.partition("#sha256=")
        key = unquote(posixpath.normpath(posixpath.join(posixpath.dirname(page), path)))
        assert hashlib.sha256(store.read(key).content).hexdigest() == sha256
        metadata = hashlib.sha256(store.read(f"{key}.metadata").content).hexdigest()
        assert link.attrs["data-core-metadata"] == f"sha256={metadata}"


def contents(store):
    """But for the probe, which a bucket gets before its first write."""
    keys = [key for key in store.keys("") if key != "snapshots/probe"]
    return {key: document.content for key, document in zip(keys, store.read_many(keys), strict=True)}


def fill_with_records(store, count, projects=20):
    """Records like real ones, without their files, spread over the real channels. Returns them."""
    with tempfile.TemporaryDirectory() as scratch:
        model = add_built_wheel(scratch, job_for())
    builds = [build for build in known_platforms().builds.values() if build.arch == "x86_64" and build.on_pypi]
    cells = (
        Cell(f"project{project}", f"1.{version}", build.channel, python, "x86_64")
        for version in itertools.count()
        for build in builds
        for python in build.pythons[:5]
        for project in range(projects)
    )
    records = [
        replace(
            model,
            project=cell.package,
            cell=cell,
            filename=job_for(cell).identity.filename(
                f"{python_tag(cell.python).rstrip('t')}-{python_tag(cell.python)}-manylinux_2_28_x86_64"
            ),
            sha256=hashlib.sha256(cell.id.encode()).hexdigest(),
            usage=Usage(cell.package),
            requires_python=">=3.9",
        )
        for cell in itertools.islice(cells, count)
    ]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda record: store.write(record_key(record), record_to_json(record)), records))
    return records
