"""Documents on a git branch. A push that is not a fast-forward is refused, which makes it a conditional write.

Reads come from a clone of the branch's last commit, which may be a few seconds old. So they can lag, but never go back.
"""

import hashlib
import random
import re
import shutil
import subprocess
import tempfile
import threading
import time
import weakref
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO

from wheelyard.model.errors import MachineError, StoreError
from wheelyard.model.text import counted
from wheelyard.sources.git import git_for
from wheelyard.store.github.repository import TOKEN_FIX, Repository
from wheelyard.store.interface import Document, Documents, Stream, Write

BRANCH = "wheelyard-store"
_REF = f"refs/heads/{BRANCH}"
_FRESH_SECONDS = 10
_TRIES_IF_OVERTAKEN = 100
_TRIES_IF_FAILING = 4
_SETTINGS = ("core.fsync=none", "gc.auto=0", "maintenance.auto=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=120")
_DENIED = re.compile(r"error: 40[13]|Authentication failed|could not read Username|Permission to .* denied")
_PROTECTED = re.compile(r"GH006|GH013|protected branch", re.IGNORECASE)
_THROTTLED = re.compile(r"error: 429|temporarily limiting|rate limit")
_NO_REPOSITORY = re.compile(r"repository .*not found", re.IGNORECASE)

Changes = Mapping[str, bytes | None]  # None deletes a key


@dataclass(frozen=True)
class Commit:
    id: str | None = None  # None: the branch does not exist yet
    blobs: Mapping[str, str] = field(default_factory=dict)  # the id of each key's content, which serves as its ETag


class _GitError(StoreError):
    def __init__(self, task: str, output: str) -> None:
        self.output = output
        fix = ""
        if _PROTECTED.search(output):
            fix = f"exempt the branch {BRANCH} from the repository's branch rules"
        elif (_DENIED.search(output) or _NO_REPOSITORY.search(output)) and not _THROTTLED.search(output):
            fix = f"check the repository's name, and {TOKEN_FIX}"
        lines = [line.strip() for line in output.splitlines() if not line.startswith(("hint:", "To ", "Done"))]
        super().__init__(f"cannot {task}: {' '.join(lines[-3:])}", fix)


class Branch(Documents):
    def __init__(self, repository: Repository) -> None:
        self.pushed_keys: set[str] = set()
        self.staged: dict[str, bytes] = {}  # these keys go with the next push, unless they exist by then
        self._repository = repository
        self._commit = Commit()
        self._fetch_time: float | None = None
        self._lock = threading.RLock()

    @property
    def commit(self) -> Commit:
        with self._lock:
            if self._fetch_time is None or time.monotonic() - self._fetch_time > _FRESH_SECONDS:
                self.fetch()
            return self._commit

    def fetch(self) -> None:
        refspec = f"+{_REF}:{_REF}"
        with self._lock:
            for failures in range(1, _TRIES_IF_FAILING + 1):
                try:
                    self._git("read", "fetch", "--quiet", "--depth=1", "--no-tags", self._remote, refspec)
                    self._load_commit()
                    break
                except _GitError as error:
                    if "couldn't find remote ref" in error.output:
                        self._commit = Commit()
                        break
                    _back_off(error, failures)
            self._fetch_time = time.monotonic()

    def keys(self, prefix: str) -> list[str]:
        return sorted(key for key in self.commit.blobs if key.startswith(prefix))

    def read(self, key: str) -> Document | None:
        return self.read_many([key])[0]

    def read_many(self, keys: Sequence[str]) -> list[Document | None]:
        blobs = self.commit.blobs
        contents = self.contents_of([blobs[key] for key in keys if key in blobs])
        return [Document(contents[blobs[key]], blobs[key]) if key in blobs else None for key in keys]

    def contents_of(self, blob_ids: Sequence[str]) -> dict[str, bytes]:
        if not blob_ids:
            return {}
        output = BytesIO(self._git("read", "cat-file", "--batch", stdin="\n".join(blob_ids).encode()))
        contents = {}
        for blob_id in blob_ids:
            size = int(output.readline().split()[2])
            contents[blob_id] = output.read(size)
            output.readline()
        return contents

    @contextmanager
    def stream(self, key: str) -> Iterator[Stream | None]:
        document = self.read(key)
        yield Stream(len(document.content), iter([document.content])) if document else None

    def write(self, key: str, content: bytes) -> None:
        self.write_many({key: content})

    def write_many(self, contents: Mapping[str, bytes]) -> None:
        self.change(lambda commit: contents)

    def write_if(self, key: str, content: bytes, etag: str | None) -> bool:
        return self.write_many_if([Write(key, content, etag)])[0]

    def write_many_if(self, writes: Sequence[Write]) -> list[bool]:
        accepted: dict[str, bytes] = {}

        def allowed_at(commit: Commit) -> Changes:
            for key, content, etag in writes:
                # A push that seemed to fail may have arrived.
                has_arrived = key in accepted and commit.blobs.get(key) == _blob_id(content)
                if commit.blobs.get(key) == etag or has_arrived:
                    accepted[key] = content
                else:
                    accepted.pop(key, None)
            return accepted

        self.change(allowed_at)
        return [write.key in accepted for write in writes]

    def delete(self, key: str) -> None:
        self.change(lambda commit: {key: None})

    def change(self, changes_at: Callable[[Commit], Changes]) -> None:
        """Pushes one commit. Whenever another writer comes first, the changes are worked out again."""
        failures = 0
        with self._lock:
            for attempt in range(_TRIES_IF_OVERTAKEN):
                parent = self.commit
                staged = {key: content for key, content in self.staged.items() if key not in parent.blobs}
                changes = {
                    key: content
                    for key, content in {**staged, **changes_at(parent)}.items()
                    if parent.blobs.get(key) != (None if content is None else _blob_id(content))
                }
                started = time.monotonic()
                try:
                    if changes:
                        self._push(changes, parent)
                    self.staged.clear()
                    return
                except _GitError as error:
                    if error.fix:
                        raise
                    # The longer a push takes, the more room the others need for theirs.
                    time.sleep(random.uniform(0, min((time.monotonic() - started) * 2 ** (attempt + 2), 60)))
                    self.fetch()
                    if self._commit.id == parent.id:
                        failures += 1
                        _back_off(error, failures)
        raise StoreError(f"other writers kept changing the branch {BRANCH} of {self._repository}; run this again")

    def _push(self, changes: Changes, parent: Commit) -> None:
        message = f"Change {counted(len(changes), 'file')}: {max(changes)}".encode()
        lines = [f"commit {_REF}".encode(), b"committer wheelyard <wheelyard@invalid> %d +0000" % time.time()]
        lines += [b"data %d" % len(message), message]
        if parent.id:
            lines.append(f"from {parent.id}".encode())
        for key, content in changes.items():
            if content is None:
                lines.append(f"D {key}".encode())
            else:
                lines += [f"M 100644 inline {key}".encode(), b"data %d" % len(content), content]
        self._git("write to", "fast-import", "--quiet", "--force", stdin=b"\n".join([*lines, b""]))
        self._git("write to", "push", "--quiet", "--no-verify", "--no-signed", self._remote, f"{_REF}:{_REF}")
        self._load_commit()
        self._fetch_time = time.monotonic()
        self.pushed_keys.update(changes)

    def _load_commit(self) -> None:
        commit_id = self._git("read", "rev-parse", _REF).decode().strip()
        if commit_id != self._commit.id:
            listing = self._git("read", "ls-tree", "-r", "-z", commit_id).decode(errors="replace")
            blobs = {key: blob_id for blob_id, key in re.findall(r"\d+ blob (\w+)\t([^\0]+)\0", listing)}
            self._commit = Commit(commit_id, blobs)

    @property
    def _remote(self) -> str:
        return f"{self._repository.url}.git"

    @cached_property
    def _clone(self) -> str:
        if not shutil.which("git"):
            raise MachineError("a store on GitHub needs git", "install it")
        folder = tempfile.mkdtemp(prefix="wheelyard-store-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._run("read", ["init", "--quiet", "--bare", "--template=", "--object-format=sha1", folder])
        return folder

    def _git(self, verb: str, *arguments: str, stdin: bytes = b"") -> bytes:
        return self._run(verb, [f"--git-dir={self._clone}", *arguments], stdin)

    def _run(self, verb: str, arguments: Sequence[str], stdin: bytes = b"") -> bytes:
        command, env = git_for(self._repository.git_url)
        if token := self._repository.token:
            # git offers credentials only when it is refused, and GitHub throttles those who fetch without any.
            login = b64encode(f"x-access-token:{token}".encode()).decode()
            count = int(env.get("GIT_CONFIG_COUNT") or 0)
            env[f"GIT_CONFIG_KEY_{count}"] = f"http.{self._remote}.extraheader"
            env[f"GIT_CONFIG_VALUE_{count}"] = f"Authorization: Basic {login}"
            env["GIT_CONFIG_COUNT"] = str(count + 1)
        command += [word for setting in _SETTINGS for word in ("-c", setting)]
        done = subprocess.run([*command, *arguments], input=stdin, env=env, capture_output=True, check=False)
        if done.returncode:
            raise _GitError(f"{verb} {self._repository}", done.stderr.decode(errors="replace"))
        return done.stdout


def _back_off(error: _GitError, failures: int) -> None:
    """Sleeps before the next try, or raises the error if another would not help."""
    if error.fix or failures == _TRIES_IF_FAILING:
        raise error
    time.sleep(2**failures * (30 if _THROTTLED.search(error.output) else 0.5))


def _blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
