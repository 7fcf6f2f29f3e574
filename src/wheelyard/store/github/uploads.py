"""The branch's list of uploads, which says which asset holds each file.

It lets a reader find any file without the API. It also shows each publisher what all the others have uploaded lately,
so that together they stay within GitHub's limits.
"""

import hashlib
import random
import re
import secrets
import time
from dataclasses import dataclass, field, replace
from functools import cache

from pydantic import TypeAdapter

from wheelyard.model.errors import StoreError
from wheelyard.store.github.api import Api
from wheelyard.store.github.branch import BRANCH, Branch, Changes, Commit

UPLOADS = "uploads/"
_CLAIMS = f"{UPLOADS}tags/"
_ENTRY = re.compile(rf"{UPLOADS}[0-9a-f]{{2}}/[0-9a-f]+\.json")
# GitHub lets a repository's workflows create 80 things a minute and 500 an hour. The margin is for attestations, and
# for the uploads that twenty publishers can have under way and not yet listed.
CREATIONS_PER_HOUR = 400
# By seconds. Spreading them over the hour also keeps the publishers' pushes apart.
MOST_CREATIONS = {60: 20, 600: 70, 3600: CREATIONS_PER_HOUR}
_LONGEST_SPREAD_SECONDS = 300


@dataclass(frozen=True, kw_only=True)
class Upload:
    """One asset: either a single file, or a pack of compiled objects."""

    tag: str
    name: str
    time: float
    creations: int  # how many requests it took, of those that create content
    key: str | None = None  # of the single file. Its entry stays for good, so that its URL never serves another
    packed: dict[str, tuple[int, int]] = field(default_factory=dict)  # where each key starts and stops in the pack

    @property
    def own_key(self) -> str:
        digest = hashlib.sha256((self.key or self.name).encode()).hexdigest()
        return f"{UPLOADS}{digest[:2]}/{digest[:32]}.json"


class Uploads:
    def __init__(self, branch: Branch, api: Api) -> None:
        self._branch = branch
        self._api = api
        self._by_blob: dict[str, Upload] = {}
        self._listed: tuple[str | None, list[Upload]] = None, []  # at which commit

    def all(self) -> list[Upload]:
        commit = self._branch.commit
        if self._listed[0] != commit.id:
            self._listed = commit.id, self._listed_at(commit)
        staged = (text for key, text in self._branch.staged.items() if key not in commit.blobs)
        return [*self._listed[1], *map(_adapter().validate_json, staged)]

    def holding(self, key: str) -> Upload | None:
        return next((upload for upload in self.all() if key == upload.key or key in upload.packed), None)

    def stage(self, upload: Upload) -> None:
        """Lists an upload with the next push. For a wheel, that is the push of its record."""
        self._branch.staged[upload.own_key] = _adapter().dump_json(upload)

    def push(self) -> None:
        self._branch.write_many({})

    def claim_tag(self, tag: str) -> float | None:
        """Takes the sole right to create a release. Returns None if that worked, and else when another took it.

        GitHub can grant two requests for one tag at once, and then only one release's assets can be downloaded.
        """
        key = f"{_CLAIMS}{tag}"
        if self._branch.write_if(key, f"{time.time()} {secrets.token_hex(8)}\n".encode(), None):
            return None
        claim = self._branch.read(key)
        return min(float(claim.content.split()[0]), time.time()) if claim else 0

    def own_tags(self) -> set[str]:
        """Returns the tags of the store's releases. The repository may have others, with any name."""
        claims = (key for key in self._branch.commit.blobs if key.startswith(_CLAIMS))
        return {*(key.removeprefix(_CLAIMS) for key in claims), *(upload.tag for upload in self.all())}

    def remove_packed(self, keys: set[str]) -> list[Upload]:
        """Takes objects off the list. Returns the packs that are left with none."""
        emptied: list[Upload] = []

        def changes_at(commit: Commit) -> Changes:
            packs = [
                replace(upload, packed={key: place for key, place in upload.packed.items() if key not in keys})
                for upload in self._listed_at(commit)
                if not keys.isdisjoint(upload.packed)
            ]
            emptied[:] = [pack for pack in packs if not pack.packed]
            return {pack.own_key: _adapter().dump_json(pack) if pack.packed else None for pack in packs}

        self._branch.change(changes_at)
        return emptied

    def wait_for_turn(self) -> None:
        """Returns once GitHub's limits leave room for another wheel or pack."""
        spread = 5  # keeps the publishers who wait from all looking again at once
        while seconds := max(self._seconds_until_under(limit, period) for period, limit in MOST_CREATIONS.items()):
            self._api.wait(seconds + random.uniform(0, spread), "GitHub limits how quickly files are added")
            spread = min(spread * 4, _LONGEST_SPREAD_SECONDS)
            self._branch.fetch()

    def _seconds_until_under(self, limit: int, period: int) -> float:
        now = time.time()
        recent = [upload for upload in self.all() if abs(now - upload.time) < period]  # clocks differ
        creations = 0
        for upload in sorted(recent, key=lambda upload: upload.time, reverse=True):
            creations += upload.creations
            if creations >= limit:
                return upload.time + period - now
        return 0

    def _listed_at(self, commit: Commit) -> list[Upload]:
        keys = {blob: key for key, blob in commit.blobs.items() if _ENTRY.fullmatch(key)}
        for blob, text in self._branch.contents_of([blob for blob in keys if blob not in self._by_blob]).items():
            try:
                self._by_blob[blob] = _adapter().validate_json(text)
            except ValueError:
                raise StoreError(
                    f"{keys[blob]} on the branch {BRANCH} is damaged, or is from a newer wheelyard",
                    "revert the commit that changed it, or upgrade this one",
                ) from None
        return [self._by_blob[blob] for blob in keys]


@cache
def _adapter() -> TypeAdapter[Upload]:
    return TypeAdapter(Upload)
