"""Frees space: long-yanked wheels, files and objects that no record names, and uploads that never finished.

It is safe beside a publish. A file is deleted only once a record, which nobody can change, says that it is dead.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import timedelta

from wheelyard.jobs.records import VoidRecord, WheelRecord, now
from wheelyard.model.channels import Channel
from wheelyard.model.errors import StoreError
from wheelyard.model.platforms import known_platforms
from wheelyard.model.wheel_names import WheelName
from wheelyard.publish.publisher import Publisher
from wheelyard.store.interface import ListedFile
from wheelyard.store.inventory import Inventory, PublishedWheel
from wheelyard.store.layout import FILES, OBJECTS, file_key, is_obsolete_object, sha256_in_key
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
    is_wheel: bool = False  # and not an object or an unfinished upload
    listings: tuple[PublishedWheel, ...] = ()  # the wheel in each of its channels, to be marked as removed first
    void: VoidRecord | None = None  # for a wheel with no record, to claim its name first


def find_prunable(ages: Ages, publisher: Publisher) -> tuple[list[Prunable], list[str]]:
    """Returns what can be deleted, and a line for each file that is old enough but stays, with the reason."""
    # List the files before the records, so that a file that is published in between does not look like an orphan.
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
        if page := linked.get(sha256_in_key(key)):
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


def prune(found: list[Prunable], publisher: Publisher) -> tuple[list[Prunable], list[str]]:
    """Deletes the files, except any that were published or restored meanwhile.

    Returns those that it deleted, and a line for each that a page still links.
    """
    dead = [prunable for prunable in found if _record_as_dead(prunable, publisher)]
    publisher.pages.update()
    # The pages have the last word: one may be stale, though its records have not changed.
    linked = linked_files(publisher.store) if dead else {}
    deleted = []
    kept = []
    for prunable in dead:
        if prunable.is_wheel and (page := linked.get(sha256_in_key(prunable.key))):
            kept.append(f"{prunable.key}: {page} still links it, so a later prune deletes it")
        else:
            deleted.append(prunable)
    publisher.store.files.delete_many([entry for prunable in deleted for entry in prunable.entries])
    if projects := {prunable.key.split("/")[1] for prunable in deleted if prunable.key.startswith(OBJECTS)}:
        publisher.pages.update_manifests(projects)
    return deleted, kept


def _long_yanked(
    wheels: list[PublishedWheel], files: dict[str, list[ListedFile]], retired: Set[Channel], age: timedelta
) -> tuple[list[Prunable], list[str]]:
    """Returns the wheels that have long been yanked in all their channels, and a line for each such that stays."""
    found = []
    kept = []
    wheels_on_page = Counter(_page_of(published) for published in wheels if not published.removed)
    by_file = defaultdict(list)
    for published in wheels:
        by_file[published.key].append(published)
    for key, all_listings in by_file.items():
        wheel = all_listings[0].wheel
        entries = tuple(files.get(key, ()))
        listings = tuple(published for published in all_listings if not published.removed)
        pages = [_page_of(published) for published in listings]
        yank_times = [published.status.time for published in listings if published.status and not published.is_live]
        if not listings:
            if entries:
                found.append(Prunable(key, wheel.size, "removed by an earlier prune", entries, is_wheel=True))
        elif len(yank_times) < len(listings) or now() - max(yank_times) < age:
            continue
        elif any(closed.offers(channel) for _, channel in pages for closed in retired):
            kept.append(f"{wheel.filename}: its channel is retired, and a lock file may name it")
        elif wheel.is_vendors:
            kept.append(f"{wheel.filename}: a vendor's file may be in other channels too")
        elif any(wheels_on_page[page] == 1 for page in pages):
            kept.append(f"{wheel.filename}: it is the last on its page, and uv fails on an empty page")
        else:
            wheels_on_page.subtract(pages)
            why = f"yanked on {max(yank_times):%Y-%m-%d}"
            found.append(Prunable(key, wheel.size, why, entries, is_wheel=True, listings=listings))
    return found, kept


def _page_of(published: PublishedWheel) -> tuple[str, Channel]:
    return published.wheel.project, published.wheel.channel


def _unused_objects(objects: list[StoredObject], inventory: Inventory, age: timedelta) -> list[Prunable]:
    wheels = [published.wheel for published in inventory.wheels_ever]
    held = {object_id for wheel in wheels if wheel.channel not in inventory.retired for object_id in wheel.objects}
    found = []
    for stored in objects:
        entry = stored.entry
        if stored.name.id in inventory.withdrawn_objects:
            why = "an object of a yanked wheel"
        elif is_obsolete_object(entry.key):
            why = "an object of wheelyard 0.1.0, which no build uses"
        # A young object that no wheel holds may be a shard's, or belong to a build that is not finished.
        elif stored.name.id not in held and now() - entry.modified >= age:
            why = "an object that no wheel holds"
        else:
            continue
        found.append(Prunable(entry.key, entry.size, why, (entry,)))
    return found


def _orphan(key: str, entries: list[ListedFile], channels: Sequence[Channel]) -> Prunable | None:
    """Describes a file that has no record, or returns None if its name does not say which channel it belongs to."""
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
    size = sum(entry.size for entry in entries)
    return Prunable(key, size, "no record names it", tuple(entries), is_wheel=True, void=void)


def _record_as_dead(prunable: Prunable, publisher: Publisher) -> bool:
    """Adds the records that let a file be deleted. Returns False if another writer restored or published it first."""
    for published in prunable.listings:
        updated, _ = publisher.add_status(published, "removed", published.yanked or "")
        if not updated.removed:
            return False
    if prunable.void:
        holder = publisher.log.add(prunable.void)
        if isinstance(holder, WheelRecord) and file_key(holder.sha256, holder.filename) == prunable.key:
            return False
    return True
