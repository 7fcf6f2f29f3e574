"""Where things are in a store. docs/reference/store.md describes it; released layouts never change."""

import re
from collections import defaultdict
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
from wheelyard.jobs.sources import SdistSource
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


def sha256_in_key(key: str) -> str:
    return key.removeprefix(FILES).partition("/")[0]


def catalog_key(project: str) -> str:
    return f"{CATALOG}{project}.json"


def manifest_key(project: str) -> str:
    return f"manifests/{project}.json"


def snapshot_key(name: str) -> str:
    return f"{SNAPSHOTS}{name}.json"


def files_linked_by(page: bytes) -> set[str]:
    """Returns the sha256 of each of the store's files that a page links to."""
    return {sha256.decode() for sha256 in _LINKED_FILE.findall(page)}


def objects_folder(job: BuildJob, sees_torch: bool) -> str:
    """Returns one of a job's two folders of objects. It writes to no others."""
    source = job.source.origin if isinstance(job.source, SdistSource) else job.source.identity
    return f"{folder_of_versions(job, sees_torch)}{job.version}-{digest_of(source)}/"


def folder_of_versions(job: BuildJob, sees_torch: bool) -> str:
    """Returns where the job may borrow objects, so that none comes from another project or origin."""
    project = job.recipe.distribution
    start = f"{OBJECTS}{project}/{job.channel.label}/" if sees_torch else objects_for_any_torch(project)
    return f"{start}{job.source.origin}/{job.object_set}{_CHECKED_KEYS}/"


def objects_for_any_torch(project: str) -> str:
    return f"{OBJECTS}{project}/any-torch/"


def version_in_folder(folder: str) -> str:
    return folder.split("/")[-2].rpartition("-")[0]


def is_obsolete_object(key: str) -> bool:
    return f"{_CHECKED_KEYS}/" not in key


def record_key(record: Record) -> str:
    """Returns where a record is stored. A wheel's is keyed by its file name, so the name keeps its hash for good."""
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


def is_a_failure(key: str) -> bool:
    return bool(re.search(r"/failure-[0-9a-f]+\.json$", key))


def is_key_of(key: str, record: Record) -> bool:
    if isinstance(record, FailureRecord | GpuTestRecord):
        # These keys end in a digest of the record, which had fewer fields if an earlier wheelyard wrote it.
        return key.startswith(f"{_folder_of(record)}{record.kind}-")
    return key == record_key(record)


def by_project_channel(keys: list[str]) -> Listing:
    """Groups records' keys by folder. Any other key, such as an editor's backup or a stray copy, is left out."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for key in keys:
        if match := _RECORD_KEY.fullmatch(key):
            groups.setdefault(match.groups(), []).append(key)
    return {
        ProjectChannel(project, channel): group_keys
        for (project, folder), group_keys in groups.items()
        if (channel := Channel.from_folder(folder))
    }


def keys_in(listing: Listing) -> list[str]:
    return [key for keys in listing.values() for key in keys]


def keys_by_project(listing: Listing) -> dict[str, list[str]]:
    by_project: dict[str, list[str]] = defaultdict(list)
    for group, keys in listing.items():
        by_project[group.project] += keys
    return dict(by_project)
