"""Frees space: long-yanked wheels, files and objects that no record names, and uploads that never finished.

It is safe beside a publish. A file is deleted only once a record, which nobody can change, says that it is dead.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import timedelta

from wheelyard.jobs.records import Record, VoidRecord, WheelRecord, now
from wheelyard.model.channels import Channel
from wheelyard.model.errors import StoreError
from wheelyard.model.platforms import known_platforms
from wheelyard.model.wheel_names import WheelName
from wheelyard.publish.publisher import Publisher
from wheelyard.store.interface import ListedFile
from wheelyard.store.inventory import Inventory, PublishedWheel
from wheelyard.store.layout import FILES, OBJECTS, is_obsolete_object
from wheelyard.store.losses import find_losses, linked_files, require_agreement
from wheelyard.store.objects import StoredObject, objects_in


@dataclass(frozen=True)
class Ages:
    yanked: timedelta
    orphan: timedelta  # also for objects and unfinished uploads


@dataclass(frozen=True)
class Prunable:
    key: str
    size: int
    why: str
    entries: tuple[ListedFile, ...]
    listings: tuple[PublishedWheel, ...] = ()  # to take off the pages first
    void: VoidRecord | None = None  # to claim first
    is_removed: bool = False


def find_prunable(ages: Ages, publisher: Publisher) -> tuple[list[Prunable], list[str]]:
    """Also returns what is old enough but stays, and why."""
    # Files before records: a file that is published in between must not look like an orphan.
    files: dict[str, list[ListedFile]] = {}
    for entry in publisher.store.files.entries(FILES):
        files.setdefault(entry.key.removesuffix(".metadata"), []).append(entry)
    objects = objects_in(publisher.store.files, OBJECTS)
    linked = linked_files(publisher.store)
    if losses := find_losses(publisher.store):
        raise StoreError(
            f"nothing is pruned while a record is lost: {losses[0].key}: {losses[0].problem}. Run `wheelyard audit`"
        )
    require_agreement(publisher.log.originals(), publisher.store)
    inventory = publisher.log.inventory()
    wheels = inventory.wheels_ever
    found, kept = _long_yanked(wheels, files, inventory.retired, ages.yanked)

    named = {published.key for published in wheels if not published.wheel.link}
    for key, entries in files.items():
        if key in named or now() - max(entry.modified for entry in entries) < ages.orphan:
            continue
        if page := linked.get(_hash_in(key)):
            kept.append(f"{key}: no record names it, but {page} links it; run `wheelyard audit`")
        elif orphan := _orphan(key, entries, inventory.channels):
            found.append(orphan)
        else:
            kept.append(f"{key}: no record names it, but neither does its name say whose it is")
    found += _unused_objects(objects, inventory, ages.orphan)
    found += [
        Prunable(entry.key, entry.size, "an unfinished upload", (entry,))
        for entry in publisher.store.files.unfinished_uploads()
        if now() - entry.modified >= ages.orphan
    ]
    return found, kept


def prune(found: list[Prunable], publisher: Publisher) -> list[Prunable]:
    """Returns those that were deleted. One that was published or restored meanwhile is not."""
    dead = [one for one in found if _record_as_dead(one, publisher)]
    publisher.pages.update()
    # The pages have the last word: one may be stale, though its records have not changed.
    linked = linked_files(publisher.store) if dead else {}
    dead = [one for one in dead if _hash_in(one.key) not in linked or not (one.listings or one.void or one.is_removed)]
    for one in dead:
        for entry in one.entries:
            publisher.store.files.delete(entry)
    return dead


def _long_yanked(
    wheels: list[PublishedWheel], files: dict[str, list[ListedFile]], retired: Set[Channel], age: timedelta
) -> tuple[list[Prunable], list[str]]:
    found, kept = [], []
    on_page = Counter((one.wheel.project, one.wheel.channel) for one in wheels if not one.removed)
    by_file = defaultdict(list)
    for published in wheels:
        by_file[published.key].append(published)
    for key, listings in by_file.items():
        wheel, entries = listings[0].wheel, tuple(files.get(key, ()))
        listed = tuple(one for one in listings if not one.removed)
        pages = [(one.wheel.project, one.wheel.channel) for one in listed]
        times = [one.status.time for one in listed if one.status and one.yanked is not None]
        if not listed:
            if entries:
                found.append(Prunable(key, wheel.size, "removed by an earlier prune", entries, is_removed=True))
        elif len(times) < len(listed) or now() - max(times) < age:
            continue
        elif any(closed.offers(channel) for _, channel in pages for closed in retired):
            kept.append(f"{wheel.filename}: its channel is retired, and a lock file may name it")
        elif wheel.is_vendors:
            kept.append(f"{wheel.filename}: a vendor's file may be in other channels too")
        elif any(on_page[page] == 1 for page in pages):
            kept.append(f"{wheel.filename}: it is the last on its page, and uv fails on an empty page")
        else:
            on_page.subtract(pages)
            found.append(Prunable(key, wheel.size, f"yanked on {max(times):%Y-%m-%d}", entries, listed))
    return found, kept


def _unused_objects(objects: list[StoredObject], inventory: Inventory, age: timedelta) -> list[Prunable]:
    """A young one that no wheel holds may be a shard's, or belong to a build that is not finished."""
    withdrawn = inventory.withdrawn_objects
    wheels = (
        published.wheel for published in inventory.wheels_ever if published.wheel.channel not in inventory.retired
    )
    held = {object_id for wheel in wheels for object_id in wheel.objects}
    found = []
    for one in objects:
        if one.name.id in withdrawn:
            found.append(Prunable(one.entry.key, one.entry.size, "an object of a yanked wheel", (one.entry,)))
        elif is_obsolete_object(one.entry.key):
            why = "an object of wheelyard 0.1.0, which no build uses"
            found.append(Prunable(one.entry.key, one.entry.size, why, (one.entry,)))
        elif one.name.id not in held and now() - one.entry.modified >= age:
            found.append(Prunable(one.entry.key, one.entry.size, "an object that no wheel holds", (one.entry,)))
    return found


def _hash_in(key: str) -> str:
    return key.removeprefix(FILES).partition("/")[0]


def _orphan(key: str, entries: list[ListedFile], channels: Sequence[Channel]) -> Prunable | None:
    """None if the file's name does not say which channel's record would have claimed it."""
    filename = key.rpartition("/")[2]
    name = WheelName.find(filename)
    if not (name and name.built_for):
        return None
    # A label does not name an environment, and vendors use one like ours for a wheel with no torch.
    known = {*channels, *(build.channel for build in known_platforms().builds.values())}
    owners = [channel for channel in known if channel.label == name.built_for.label]
    if len(owners) != 1:
        return None
    void = VoidRecord(project=name.project, channel=owners[0], filename=filename)
    return Prunable(key, sum(entry.size for entry in entries), "no record names it", tuple(entries), void=void)


def _record_as_dead(one: Prunable, publisher: Publisher) -> bool:
    if one.listings:
        return all(publisher.add_status(listed, "removed", listed.yanked or "")[0].removed for listed in one.listings)
    return not (one.void and _is_its_record(publisher.log.add(one.void), one.key))


def _is_its_record(record: Record, key: str) -> bool:
    return isinstance(record, WheelRecord) and PublishedWheel(record).key == key
