"""What each page should hold, at one listing of the store's records."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from wheelyard.jobs.records import FailureRecord, WheelRecord
from wheelyard.model.channels import Channel
from wheelyard.model.text import digest_of
from wheelyard.site import pages
from wheelyard.site.install_py import install_script
from wheelyard.site.manifests import manifest_json
from wheelyard.site.pages import Overview, ProjectRecords
from wheelyard.store.interface import Store
from wheelyard.store.inventory import Inventory, PublishedWheel
from wheelyard.store.layout import ProjectChannel, is_a_failure, keys_by_project
from wheelyard.store.losses import require_agreement, require_records_of_catalog
from wheelyard.store.record_log import SAMPLES, RecordLog
from wheelyard.store.recorded_matrix import read_matrix


class StoreView:
    """Renders pages on request, and reads only the records that those pages need."""

    def __init__(self, log: RecordLog, store: Store) -> None:
        self._log = log
        self._store = store
        self.listing = log.record_keys()
        self.matrix = read_matrix(store.records)
        self._channels = log.inventory_of_channels(self.listing)
        self._keys_by_project = keys_by_project(self.listing)
        self._keys_by_channel: dict[Channel, list[str]] = defaultdict(list)
        for group, keys in self.listing.items():
            self._keys_by_channel[group.channel] += keys
        self._channels_by_path: dict[str, list[Channel]] = defaultdict(list)
        for channel in self._keys_by_channel:
            self._channels_by_path[channel.path].append(channel)
        self._projects: dict[str, ProjectRecords] = {}
        self._inventories: dict[Channel, Inventory] = {}
        self._offered: dict[Channel, dict[str, list[PublishedWheel]]] = {}

    def read_for(self, groups: Sequence[ProjectChannel]) -> None:
        """Reads every record that the pages of these projects and channels are made from."""
        for project in dict.fromkeys(group.project for group in groups):
            keys = self._keys_by_project.get(project, [])
            self._log.read(keys, f"projects/{project}")
            if keys and not self._log.has_snapshot(f"projects/{project}"):
                require_agreement(self._log.originals(), self._store)  # the catalog is the last copy
            require_records_of_catalog(project, keys, self._store)
        for channel in {channel for group in groups for channel in self._sharing_index_with(group.channel)}:
            self._inventory_of(channel)
        _ = self._overviews  # this reads the records that the home page is made from

    def project_page(
        self, render: Callable[[str, list[PublishedWheel], str, str], bytes], group: ProjectChannel
    ) -> bytes | None:
        wheels = self._on_index_of(group.channel).get(group.project)
        if wheels is None:
            return None  # it has only failures, and an empty page would stop uv from looking on PyPI
        channels = self._sharing_index_with(group.channel)
        keys = [key for channel in channels for key in self.listing.get(replace(group, channel=channel), ())]
        root = "../" * len(f"{group.channel.path}/simple/{group.project}".split("/"))
        current = self._channels.current(group.channel)
        return render(group.project, wheels, root, digest_of([keys, current.channel.label, current.sequence]))

    def projects_page(self, render: Callable[[list[str], str], bytes], channel: Channel) -> bytes:
        return render(sorted(self._on_index_of(channel)), self._digest_of(self._sharing_index_with(channel)))

    def channel_page(self, channel: Channel) -> bytes:
        return self._listing_page(channel, channel.folder, self._digest_of(channel.offered))

    def index_page(self, channel: Channel) -> bytes:
        """Renders the page beside a channel's index, which lists what that index offers now."""
        digest = self._digest_of(self._sharing_index_with(channel))
        return self._listing_page(self._channels.current(channel).channel, channel.path, digest)

    def details_page(self, group: ProjectChannel) -> bytes:
        inventory = self._inventory_of(group.channel).by_project[group.project]
        return pages.details_html(group.project, group.channel, inventory, digest_of(self.listing[group]))

    def package_page(self, render: Callable[[ProjectRecords], bytes], project: str) -> bytes:
        return render(self._records_of(project))

    def manifest(self, project: str) -> bytes | None:
        return manifest_json(project, self._records_of(project).inventory, self._store.files)

    def projects_catalog(self) -> bytes:
        return pages.projects_json(self._overviews, digest_of(list(self.listing.values())))

    def home_page(self) -> bytes:
        digest = digest_of(list(self.listing.values()))
        return pages.home_html(self._overviews, self._channels.retired, self.matrix.url, digest)

    def install_script(self) -> bytes:
        return install_script(self.matrix.url)

    def _records_of(self, project: str) -> ProjectRecords:
        if project not in self._projects:
            keys = self._keys_by_project.get(project, [])
            inventory = Inventory(self._log.read(keys, f"projects/{project}"))
            wanted = self.matrix.by_project.get(project, ())
            self._projects[project] = ProjectRecords(project, inventory, digest_of(keys), wanted)
        return self._projects[project]

    def _listing_page(self, channel: Channel, folder: str, digest: str) -> bytes:
        wheels = [published for offered in self._offered_in(channel).values() for published in offered]
        return pages.channel_html(channel, wheels, folder, channel in self._channels.retired, digest)

    @cached_property
    def _overviews(self) -> list[Overview]:
        """A summary of each project, from its keys and one record, so that the cost does not grow with the wheels."""
        keys_of: dict[str, list[str]] = defaultdict(list)
        failure_keys: dict[str, str] = {}
        channels_of: dict[str, list[Channel]] = defaultdict(list)
        for group, keys in self.listing.items():
            if wheel_keys := [key for key in keys if key.endswith(".whl.json")]:
                keys_of[group.project] += wheel_keys
                channels_of[group.project].append(self._channels.current(group.channel).channel)
            elif failure_key := next((key for key in keys if is_a_failure(key)), None):
                failure_keys[group.project] = failure_key
        self._log.read(
            list((failure_keys | {project: keys[-1] for project, keys in keys_of.items()}).values()), SAMPLES
        )
        overviews = {
            project: Overview(project, groups[0].package, 0, ()) for project, groups in self.matrix.by_project.items()
        }
        for project in failure_keys.keys() - keys_of.keys():
            (failure,) = self._log.read([failure_keys[project]])
            assert isinstance(failure, FailureRecord)
            overviews[project] = Overview(project, failure.cell.package, 0, ())
        for project, keys in keys_of.items():
            channels = list(dict.fromkeys(channels_of[project]))
            for key in reversed(keys):
                (sample,) = self._log.read([key])
                if isinstance(sample, WheelRecord):  # a void record has a wheel's key too
                    overviews[project] = Overview(project, sample.cell.package, len(keys), channels)
                    break
        return [overviews[project] for project in sorted(overviews)]

    def _sharing_index_with(self, channel: Channel) -> list[Channel]:
        """Returns the channels whose records this channel's index is made from."""
        at_same_path = self._channels_by_path.get(channel.path) or [channel]
        return list(dict.fromkeys(offered for sibling in at_same_path for offered in sibling.offered))

    def _digest_of(self, channels: Iterable[Channel]) -> str:
        return digest_of([key for channel in channels for key in self._keys_by_channel.get(channel, ())])

    def _on_index_of(self, channel: Channel) -> dict[str, list[PublishedWheel]]:
        """Returns an index's wheels by project. The list is empty if all are for an environment's earlier torch."""
        projects = (project for shared in self._sharing_index_with(channel) for project in self._offered_in(shared))
        return {project: [] for project in projects} | self._offered_in(self._channels.current(channel).channel)

    def _offered_in(self, channel: Channel) -> dict[str, list[PublishedWheel]]:
        if channel not in self._offered:
            stored = (offered for offered in channel.offered if offered in self._keys_by_channel)
            records = (record for offered in stored for record in self._inventory_of(offered).records)
            self._offered[channel] = Inventory(records).offered_in(channel)
        return self._offered[channel]

    def _inventory_of(self, channel: Channel) -> Inventory:
        if channel not in self._inventories:
            keys = self._keys_by_channel.get(channel, ())
            self._inventories[channel] = Inventory(self._log.read(keys, f"channels/{channel.name}"))
        return self._inventories[channel]
