"""Where things are in a store. docs/store.md describes it; released layouts never change."""

import re
from dataclasses import dataclass

from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.records import (
    CurrentTorchRecord,
    FailureRecord,
    GpuTestRecord,
    Record,
    RetirementRecord,
    StatusRecord,
    VoidRecord,
    WheelRecord,
    record_to_data,
)
from wheelyard.model.channels import Channel
from wheelyard.model.text import digest_of

RECORDS = "records/"
FILES = "files/"
OBJECTS = "objects/"
SNAPSHOTS = "snapshots/"
CATALOG = "catalog/"
# Ends the name of a set whose keys were compared with what each compile read. wheelyard 0.1.0's sets lack it.
_CHECKED_KEYS = "-v2"
_LINKED_FILE = re.compile(rb'"(?:\.\./)+files/([0-9a-f]{64})/')
_CHANNEL_RECORD = re.compile(r"/(retired|reopened|current-torch)-\d+\.json$")
_RECORD_KEY = re.compile(r"records/([a-z0-9-]+)/(.+)/[^/\s()]+\.json")


@dataclass(frozen=True)
class ProjectChannel:
    """One project in one channel."""

    project: str
    channel: Channel

    @property
    def path(self) -> str:
        return f"{self.project}/{self.channel.folder}"


Listing = dict[ProjectChannel, list[str]]  # the keys of records


def file_key(sha256: str, filename: str) -> str:
    return f"{FILES}{sha256}/{filename}"


def files_linked_by(page: bytes) -> set[str]:
    """Their hashes."""
    return {sha256.decode() for sha256 in _LINKED_FILE.findall(page)}


def objects_folder(job: BuildJob, sees_torch: bool) -> str:
    """A job reads and writes only these two, so an object reaches no other package or source."""
    source = f"{job.version}-{digest_of(job.source.identity)}"
    torch = job.channel.label if sees_torch else "any-torch"
    return f"{OBJECTS}{job.recipe.distribution}/{source}/{job.object_set}{_CHECKED_KEYS}/{torch}/"


def is_obsolete_object(key: str) -> bool:
    return f"{_CHECKED_KEYS}/" not in key


def record_key(record: Record) -> str:
    """A wheel's record is keyed by its file name, which is how a name keeps its hash for good."""
    if isinstance(record, StatusRecord):
        return status_key(record, record.sequence)
    if isinstance(record, WheelRecord | VoidRecord):
        name = record.filename
    elif isinstance(record, CurrentTorchRecord | RetirementRecord):
        name = f"{record.kind}-{record.sequence}"
    else:
        name = f"{record.kind}-{digest_of(record_to_data(record))}"
    return f"{_folder_of(record)}{name}.json"


def status_key(wheel: WheelRecord | StatusRecord, sequence: int) -> str:
    return f"{_folder_of(wheel)}{wheel.filename}.status-{sequence}.json"


def _folder_of(record: Record) -> str:
    return f"{RECORDS}{ProjectChannel(record.project, record.channel).path}/"


def is_about_a_channel(key: str) -> bool:
    """Whether the record retires or reopens a channel, or says which torch an environment has."""
    return not key.endswith(".whl.json") and bool(_CHANNEL_RECORD.search(key))


def is_key_of(key: str, record: Record) -> bool:
    """A name that is a digest may be an earlier wheelyard's, of a record with fewer fields."""
    if isinstance(record, FailureRecord | GpuTestRecord):
        return key.startswith(f"{_folder_of(record)}{record.kind}-")
    return key == record_key(record)


def by_project_channel(keys: list[str]) -> Listing:
    """Anything that is not a record's key, such as an editor's backup or a file manager's copy, is left out."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for key in keys:
        if match := _RECORD_KEY.fullmatch(key):
            groups.setdefault(match.groups(), []).append(key)
    return {
        ProjectChannel(project, channel): keys
        for (project, path), keys in groups.items()
        if (channel := Channel.from_folder(path))
    }
