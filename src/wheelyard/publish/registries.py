"""Uploads a store's wheels to a registry that speaks twine's protocol, with one index there for each channel."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from uv import find_uv_bin

from wheelyard.model.axes import CHANNEL_AXES, Selection
from wheelyard.model.cells import Channel
from wheelyard.model.errors import InputError, MachineError, ProgramError, StoreError
from wheelyard.model.locations import Mirrors, without_credentials
from wheelyard.model.reports import Phase, Reporter
from wheelyard.publish.publisher import Publisher
from wheelyard.store.interface import Store
from wheelyard.store.layout import current_torches
from wheelyard.store.published import PublishedWheel
from wheelyard.system.files import sha256_of
from wheelyard.system.network import download_variables
from wheelyard.system.processes import Context
from wheelyard.upstream.indexes import files_of

UPLOADED, UNCHANGED = "uploaded", "unchanged"


@dataclass(frozen=True)
class Upload:
    filename: str
    channel: str
    url: str
    result: str  # UPLOADED, UNCHANGED, or what went wrong


@dataclass(frozen=True)
class Registry:
    """Both URLs may hold {channel}, {cuda}, {torch} and {label}."""

    url: str
    check_url: str | None  # of the simple index, to leave out what it has

    def upload(
        self, by_channel: Mapping[Channel, Sequence[PublishedWheel]], store: Store, context: Context, report: Reporter
    ) -> Iterator[Upload]:
        """One that is refused does not stop the others."""
        urls = [_filled(self.url, channel) for channel in by_channel]
        if len(set(urls)) < len(urls):
            raise InputError(
                "in one index for several channels, installers would replace their users' torch. "
                "Put {channel}, {label}, or {cuda} and {torch} in the URL, or select one channel"
            )
        for (channel, listed), url in zip(by_channel.items(), map(without_credentials, urls), strict=True):
            for published in listed:
                report(Phase(published.wheel.filename, f"uploading to {url}"))
                try:
                    result = self._state_of(published, channel) or self._send(published, url, store, context)
                except (MachineError, StoreError) as error:
                    result = str(error)
                yield Upload(published.wheel.filename, channel.path, url, result)

    @property
    def _login(self) -> tuple[str, str] | None:
        """With none, uv looks in .netrc."""
        address = urlsplit(self.url)
        password = unquote(address.password or "") or os.environ.get("TWINE_PASSWORD")
        username = unquote(address.username or "") or os.environ.get("TWINE_USERNAME", "__token__")
        return (username, password) if password else None

    def _state_of(self, published: PublishedWheel, channel: Channel) -> str | None:
        if not self.check_url:
            return None
        index, wheel = urlsplit(_filled(self.check_url, channel)), published.wheel
        # The password goes only to the scheme and host that it is for.
        if self._login and index[:2] == urlsplit(without_credentials(self.url))[:2]:
            index = index._replace(netloc=f"{':'.join(quote(part, safe='') for part in self._login)}@{index.netloc}")
        files = files_of.__wrapped__(wheel.project, index.geturl(), Mirrors())
        if not (found := next((file for file in files if file.filename == wheel.filename), None)):
            return None
        return UNCHANGED if found.sha256 in {None, wheel.sha256} else "the registry has another file under this name"

    def _send(self, published: PublishedWheel, url: str, store: Store, context: Context) -> str:
        with context.cache.scratch() as scratch:
            path = scratch / published.wheel.filename
            store.download(published.key, path)
            if sha256_of(path) != published.wheel.sha256:
                raise StoreError(f"the store's {path.name} is damaged; run `wheelyard audit --deep`")
            env = download_variables() | {"UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1"}
            env |= dict(zip(["UV_PUBLISH_USERNAME", "UV_PUBLISH_PASSWORD"], self._login or (), strict=False))
            options = ["--no-config", "--trusted-publishing=never", f"--publish-url={url}"]
            try:
                # From its folder, as uv takes a path for a pattern.
                context.run("the upload", [find_uv_bin(), "publish", *options, "*.whl"], env=env, cwd=scratch)
            except ProgramError as error:
                return _explained(error.output)
        return UPLOADED


def wheels_by_channel(publisher: Publisher, selection: Selection) -> dict[Channel, list[PublishedWheel]]:
    """For each selected channel, the selected files that its index offers."""
    of_wheel = Selection({axis: one for axis, one in selection.choices.items() if axis not in CHANNEL_AXES})
    live = [one for one in publisher.find([], of_wheel) if one.yanked is None and not one.wheel.link]
    groups = publisher.ledger.record_keys()
    current = {channel for _, channel in current_torches(groups).values()}
    channels = dict.fromkeys(
        group.channel for group in groups if group.channel in current or not group.channel.environment
    )
    selected = [channel for channel in channels if selection.admits(vars(channel))]
    of_channel = Selection({axis: one for axis, one in selection.choices.items() if axis in CHANNEL_AXES})
    if unmatched := of_channel.unmatched_in(list(map(vars, selected))):
        raise InputError(*(f"{one} matches no channel in the store" for one in unmatched))
    offered = {one: [wheel for wheel in live if wheel.wheel.channel in {one, one.without_torch}] for one in selected}
    return {channel: wheels for channel, wheels in offered.items() if wheels}


def _filled(url: str, channel: Channel) -> str:
    torch = channel.label.removeprefix(channel.cuda_tag) or channel.torch
    for name, value in {
        "channel": channel.path,
        "cuda": channel.cuda_tag,
        "torch": torch,
        "label": channel.label,
    }.items():
        url = url.replace(f"{{{name}}}", value)
    return url


def _explained(output: str) -> str:
    cause = " ".join(re.split(r"cause:|Caused by:|error:", output)[-1].split())[:300]
    fixes = {
        ("401", "403", "credentials"): "set TWINE_USERNAME and TWINE_PASSWORD to those of a user who may upload there",
        ("404",): "make that index in the registry first",
        ("409", "already exist"): "it has a file of that name; give --check-url to leave out those that it has",
    }
    fix = next((fix for signs, fix in fixes.items() if any(f" {sign}" in cause for sign in signs)), None)
    return f"{cause}; {fix}" if fix else cause
