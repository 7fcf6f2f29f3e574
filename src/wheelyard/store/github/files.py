"""A store's files as release assets.

Installers take a wheel's name from its URL, so the asset has that name, and its .metadata is beside it. A wheel whose
name is taken in its release goes to the next one. Compiled objects are packed, many to an asset.
"""

import hashlib
import itertools
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from wheelyard.model.errors import CellError, StoreError
from wheelyard.model.text import GB, format_size
from wheelyard.model.wheel_names import WheelName
from wheelyard.store.github.releases import Asset, Release, Releases
from wheelyard.store.github.uploads import Upload, Uploads
from wheelyard.store.interface import Document, Files, ListedFile, NewFile, Pack, Stream
from wheelyard.store.layout import FILES, OBJECTS, file_key
from wheelyard.system.files import sha256_of

LARGEST_ASSET = 2**31 - 1
# GitHub takes 1,000. The rest is for the publishers who looked at the same time, and for their wheels' metadata.
MOST_ASSETS = 900
_LARGEST_PACK = GB
_MOST_RELEASES = 1000  # of one package and channel
_WHEELS, _PACKS = "wheels-", "objects-"  # begin the tags of our releases
_METADATA = ".metadata"
SECONDS_TO_CREATE = 40
_SECONDS_TO_UPLOAD = 24 * 3600  # until then, an unfinished asset may yet become a wheel that has a record


@dataclass(frozen=True, kw_only=True)
class _ListedAsset(ListedFile):
    release: Release = field(compare=False)
    asset: Asset = field(compare=False)


class ReleaseFiles(Files):
    def __init__(self, releases: Releases, uploads: Uploads) -> None:
        self._releases = releases
        self._uploads = uploads
        self._listed_creations = 0

    def keys(self, prefix: str) -> list[str]:
        return [entry.key for entry in self.entries(prefix)]

    def entries(self, prefix: str) -> list[ListedFile]:
        entries = {
            key: ListedFile(key, stop - start, datetime.fromtimestamp(upload.time, UTC))
            for upload in self._uploads.all()
            for key, (start, stop) in upload.packed.items()
        }
        if not prefix.startswith(OBJECTS):  # `plan` lists objects, and has no token for the API
            for release in self._our_releases():
                entries |= {entry.key: entry for entry in self._files_in(release)}
        return [entries[key] for key in sorted(entries) if key.startswith(prefix)]

    def unfinished_uploads(self) -> list[ListedFile]:
        """Lists the assets that hold no file: broken uploads, second copies, and packs whose publisher died."""
        unfinished: list[ListedFile] = []
        for release in self._our_releases():
            assets = self._releases.list_assets(release)
            used = {entry.asset.id for entry in self._files_in(release)}
            packs = {upload.name for upload in self._uploads.all() if upload.packed and upload.tag == release.tag}
            unfinished += [
                _listed(f"{release.tag}/{asset.name}", release, asset)
                for asset in assets
                if asset.id not in used
                and asset.name not in packs
                and (asset.is_whole or time.time() - asset.created.timestamp() > _SECONDS_TO_UPLOAD)
            ]
        return unfinished

    def stream(self, key: str) -> AbstractContextManager[Stream | None]:
        upload = self._uploads.holding(key)
        if not upload:
            return nullcontext()
        return self._releases.stream(upload.tag, upload.name, range(*upload.packed[key]) if upload.packed else None)

    def read(self, key: str) -> Document | None:
        with self.stream(key) as stream:
            content = b"".join(stream.chunks) if stream else None
        return None if content is None else Document(content, hashlib.sha256(content).hexdigest())

    def sha256(self, key: str) -> str:
        with self._existing(key) as stream:
            return stream.sha256()

    def download(self, key: str, file: Path) -> None:
        with self._existing(key) as stream, file.open("wb") as output:
            output.writelines(stream.chunks)

    def write(self, key: str, content: bytes) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch, "content")).write_bytes(content)
            self.upload(key, file, hashlib.sha256(content).hexdigest())

    def upload(self, key: str, file: Path, sha256: str) -> None:
        self.upload_many([NewFile(key, file, sha256)])

    def upload_many(self, files: Sequence[NewFile]) -> None:
        for key, path, sha256 in files:
            if path.stat().st_size > LARGEST_ASSET:
                raise CellError(
                    f"{key.rpartition('/')[2]} is refused: it has {format_size(path.stat().st_size)}, and GitHub takes "
                    "only files under 2 GiB. Build it for fewer GPUs, or use a bucket as the store"
                )
            if sha256_of(path) != sha256:
                raise StoreError(f"{path.name} changed while it was being published; publish again")
        if files:
            self._releases.require_public()
        for file in files:
            if file.key.startswith(FILES):
                self._upload_single(file)
        for pack in _in_packs([file for file in files if file.key.startswith(OBJECTS)]):
            self._upload_pack(pack)

    def pack_with(self, key: str) -> Pack | None:
        upload = self._uploads.holding(key)
        return Pack(self._releases.url_of(upload.tag, upload.name), upload.packed[key][0]) if upload else None

    def flush(self) -> None:
        self._uploads.push()

    def delete(self, entry: ListedFile) -> None:
        self.delete_many([entry])

    def delete_many(self, entries: Sequence[ListedFile]) -> None:
        for entry in entries:
            if isinstance(entry, _ListedAsset):
                self._releases.delete(entry.release, entry.asset)
        if objects := {entry.key for entry in entries if entry.key.startswith(OBJECTS)}:
            for pack in self._uploads.remove_packed(objects):
                if (release := self._releases.find(pack.tag)) and (asset := release.assets.get(pack.name)):
                    self._releases.delete(release, asset)

    def _upload_single(self, file: NewFile) -> None:
        name = file.key.rpartition("/")[2]
        # A file that is listed keeps its place, and metadata goes beside its wheel.
        if beside := self._uploads.holding(file.key.removesuffix(_METADATA)):
            release = self._releases.find(beside.tag) or self._releases.create_for_files(beside.tag)
            self._releases.put(release, name, file.path, file.sha256, may_replace=True)
            tag = release.tag
        else:
            wheel = WheelName.parse(name)
            first_tag = f"{_WHEELS}{wheel.project}" + (f"-{wheel.built_for.label}" if wheel.built_for else "")
            tag = self._put_in_first_free(first_tag, name, file.path, file.sha256)
        self._uploads.stage(replace(self._new_upload(tag, name), key=file.key))

    def _upload_pack(self, files: Sequence[NewFile]) -> None:
        places = {}
        with tempfile.TemporaryDirectory() as scratch:
            with (path := Path(scratch, "pack")).open("wb") as pack:
                for file in files:
                    start = pack.tell()
                    with file.path.open("rb") as content:
                        shutil.copyfileobj(content, pack)
                    places[file.key] = start, pack.tell()
            sha256 = sha256_of(path)
            name = f"{hashlib.sha256(repr([sha256, *places]).encode()).hexdigest()[:32]}.pack"  # versions share objects
            tag = self._put_in_first_free(f"{_PACKS}{files[0].key.split('/')[1]}", name, path, sha256)
        self._uploads.stage(replace(self._new_upload(tag, name), packed=places))
        self.flush()

    def _put_in_first_free(self, first_tag: str, name: str, path: Path, sha256: str) -> str:
        """Uploads a file to the first of a series of releases that can take it, and returns that one's tag."""
        self._uploads.wait_for_turn()
        taken = {upload.tag for upload in self._uploads.all() if upload.name == name and upload.key}
        for number in range(1, _MOST_RELEASES):
            tag = first_tag if number == 1 else f"{first_tag}_{number}"
            release = None if tag in taken else self._find_or_create(tag)
            if not release:
                continue
            has_room = len(release.assets) < MOST_ASSETS and not release.is_immutable
            if has_room and self._releases.put(release, name, path, sha256, may_replace=False):
                return tag
        raise StoreError(f"no release from {first_tag} on can take {name}", "run `wheelyard prune`")

    def _find_or_create(self, tag: str) -> Release | None:
        """Returns None if the release was deleted, or if the publisher that was to create it has not done so."""
        if release := self._releases.find(tag):
            return release
        claim_time = self._uploads.claim_tag(tag)
        if claim_time is None:
            return self._releases.create_for_files(tag)
        while not (release := self._releases.find(tag)) and time.time() < claim_time + SECONDS_TO_CREATE:
            time.sleep(SECONDS_TO_CREATE / 10)
        return release

    def _new_upload(self, tag: str, name: str) -> Upload:
        creations = self._releases.creations - self._listed_creations
        self._listed_creations += creations
        return Upload(tag=tag, name=name, time=round(time.time(), 3), creations=creations)

    def _our_releases(self) -> list[Release]:
        releases = self._releases.all({upload.tag for upload in self._uploads.all()})
        own_tags = self._uploads.own_tags()
        return [release for release in releases if release.tag in own_tags]

    def _files_in(self, release: Release) -> Iterator[_ListedAsset]:
        """Yields a release's wheels and metadata, even those that a publisher has not listed yet, or never will."""
        uploads = [upload for upload in self._uploads.all() if upload.key]
        listed_keys = {upload.key for upload in uploads}
        listed_here = {upload.name: upload.key for upload in uploads if upload.tag == release.tag}
        keys = dict(listed_here)
        for name, asset in sorted(release.assets.items()):
            if not asset.is_whole:
                continue
            if name not in keys and WheelName.find(name):
                key = file_key(self._releases.sha256_of(release, asset), name)
                if key not in listed_keys:  # or else this is a second copy
                    keys[name] = key
            if key_of_wheel := keys.get(name.removesuffix(_METADATA)):
                key = key_of_wheel + (_METADATA if name.endswith(_METADATA) else "")
                yield replace(_listed(key, release, asset), is_readable=name in listed_here)

    @contextmanager
    def _existing(self, key: str) -> Iterator[Stream]:
        with self.stream(key) as stream:
            if stream is None:
                raise StoreError(f"{key} is not among the repository's release assets", "run `wheelyard audit`")
            yield stream


def _listed(key: str, release: Release, asset: Asset) -> _ListedAsset:
    return _ListedAsset(key, asset.size, asset.created, release=release, asset=asset)


def _in_packs(objects: Sequence[NewFile]) -> Iterator[list[NewFile]]:
    """Groups objects by their project, into packs that are not too large."""
    for _, of_project in itertools.groupby(sorted(objects), key=lambda file: file.key.split("/")[1]):
        pack: list[NewFile] = []
        size = 0
        for file in of_project:
            size += file.path.stat().st_size
            if pack and size > _LARGEST_PACK:
                yield pack
                pack, size = [], file.path.stat().st_size
            pack.append(file)
        yield pack
