"""Uploads a store's wheels to a registry that speaks twine's protocol, with one index there for each channel."""

import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import requests
from requests_toolbelt import MultipartEncoder

from wheelyard.jobs.records import WheelRecord
from wheelyard.model.axes import CHANNEL_AXES, Selection
from wheelyard.model.channels import Channel
from wheelyard.model.errors import CellError, InputError, MachineError, StoreError
from wheelyard.model.reports import Phase, Reporter
from wheelyard.model.urls import Mirrors, without_credentials
from wheelyard.publish.publisher import Publisher
from wheelyard.sources.downloads import TIMEOUT, new_session, reaching
from wheelyard.sources.indexes import IndexFile, files_of
from wheelyard.store.interface import Store
from wheelyard.store.inventory import PublishedWheel
from wheelyard.system.files import sha256_of
from wheelyard.system.processes import Context
from wheelyard.wheels.archive import open_wheel

UPLOADED = "uploaded"
UNCHANGED = "unchanged"
_OTHER_FILE = "the registry has another file under this name"
_YANKED = "it is yanked in the store, but the registry still offers it; yank or delete it there"
_SIGN_IN = "set TWINE_USERNAME and TWINE_PASSWORD to those of a user who may upload there"
_WEB_PAGE = re.compile(r"<(!doctype html|html|body|form)\b", re.IGNORECASE)
# devpi and PyPI answer a duplicate with 409 or 400, Nexus and GitLab with 400, and Artifactory with 403.
_DUPLICATE = re.compile(
    r"already exist|updating assets|cannot be updated|overwrite artifact|already been taken", re.IGNORECASE
)
_PAUSES = (0.5, 2.0, 5.0)  # an index may show a new file late
_ANSWER_SECONDS = 900  # a registry may read gigabytes before it answers
# The fields of a wheel's metadata that a registry is sent beside the file.
_FIELDS = (
    "name", "version", "metadata_version", "summary", "description", "description_content_type", "author",
    "author_email", "home_page", "license", "classifiers", "requires_python", "requires_dist", "provides_extra",
)  # fmt: skip


@dataclass(frozen=True)
class Upload:
    filename: str
    channel: str
    url: str
    result: str  # UPLOADED, UNCHANGED, or what went wrong


@dataclass(frozen=True)
class Registry:
    """A registry to upload to. Both URLs may hold {channel}, {cuda}, {torch} and {label}."""

    url: str
    check_url: str | None  # of the simple index, to leave out what it has

    def upload(
        self, by_channel: Mapping[Channel, Sequence[PublishedWheel]], store: Store, context: Context, report: Reporter
    ) -> Iterator[Upload]:
        """Uploads each live wheel, and yields how that went. A wheel that is refused does not stop the others."""
        if len({_filled(self.url, channel) for channel in by_channel}) < len(by_channel):
            raise InputError(
                "in one index for several channels, installers would replace their users' torch. "
                "Put {channel}, {label}, or {cuda} and {torch} in the URL, or select one channel"
            )
        for channel, wheels in by_channel.items():
            url = self._upload_url(channel)
            for published in wheels:
                wheel = published.wheel
                if not published.is_live:
                    if self._still_offers(wheel, channel):  # twine's protocol has no way to yank
                        yield Upload(wheel.filename, channel.path, url, _YANKED)
                    continue
                report(Phase(wheel.filename, f"uploading to {url}"))
                try:
                    result = self._check(wheel, channel) or self._send(published, channel, store, context)
                except (CellError, MachineError, StoreError) as error:
                    result = str(error)
                yield Upload(wheel.filename, channel.path, url, result)

    def _upload_url(self, channel: Channel) -> str:
        return without_credentials(_filled(self.url, channel))

    @property
    def _login(self) -> tuple[str, str] | None:
        """The user name and password, from the URL or twine's variables. With None, requests looks in .netrc."""
        address = urlsplit(self.url)
        password = unquote(address.password or "") or os.environ.get("TWINE_PASSWORD")
        username = unquote(address.username or "") or os.environ.get("TWINE_USERNAME", "__token__")
        return (username, password) if password else None

    def _check(self, wheel: WheelRecord, channel: Channel) -> str | None:
        return self._state_on(_filled(self.check_url, channel), wheel) if self.check_url else None

    def _still_offers(self, wheel: WheelRecord, channel: Channel) -> bool:
        if not self.check_url:
            return False
        try:
            listed = self._listed_on(_filled(self.check_url, channel), wheel)
        except MachineError:
            return False
        return listed is not None and not listed.yanked

    def _state_on(self, url: str, wheel: WheelRecord) -> str | None:
        """Returns UNCHANGED if an index lists this file, _OTHER_FILE if another has its name, and otherwise None."""
        listed = self._listed_on(url, wheel)
        if not listed:
            return None
        return UNCHANGED if listed.sha256 in {None, wheel.sha256} else _OTHER_FILE

    def _listed_on(self, url: str, wheel: WheelRecord) -> IndexFile | None:
        index = urlsplit(url)
        registry = urlsplit(without_credentials(self.url))
        # The password goes only to the scheme and host that it is for.
        if self._login and (index.scheme, index.netloc) == (registry.scheme, registry.netloc):
            login = ":".join(quote(part, safe="") for part in self._login)
            index = index._replace(netloc=f"{login}@{index.netloc}")
        files = files_of.__wrapped__(wheel.project, index.geturl(), Mirrors())  # uncached, as uploads change it
        return next((file for file in files if file.filename == wheel.filename), None)

    def _state_after_sending(self, wheel: WheelRecord, channel: Channel) -> str | None:
        if self.check_url:
            for pause in _PAUSES:
                if state := self._check(wheel, channel):
                    return state
                time.sleep(pause)
            return self._check(wheel, channel)
        # Look for the index where devpi, Artifactory, Nexus and GitLab have it.
        base_url = self._upload_url(channel).rstrip("/").removesuffix("/legacy")
        for name in ("+simple", "simple"):
            with suppress(MachineError):
                if state := self._state_on(f"{base_url}/{name}", wheel):
                    return state
        return None

    def _send(self, published: PublishedWheel, channel: Channel, store: Store, context: Context) -> str:
        wheel = published.wheel
        with context.cache.scratch() as scratch:
            path = scratch / wheel.filename
            store.files.download(published.key, path)
            if sha256_of(path) != wheel.sha256:
                raise StoreError(f"the store's {path.name} is damaged; run `wheelyard audit --deep`")
            answer = self._post(path, wheel, self._upload_url(channel))
        if answer.is_redirect or answer.status_code in {HTTPStatus.UNAUTHORIZED, HTTPStatus.NOT_FOUND}:
            return _explained(answer)
        state = self._state_after_sending(wheel, channel)
        if not answer.ok:
            return state or _explained(answer)  # another upload may have come first
        if state:
            return UPLOADED if state == UNCHANGED else state
        if _WEB_PAGE.search(answer.text):
            return f"it answered with a web page, as for signing in, and took no file; check the URL, and {_SIGN_IN}"
        return "it took the file, but --check-url does not list it; check both URLs" if self.check_url else UPLOADED

    def _post(self, path: Path, wheel: WheelRecord, url: str) -> requests.Response:
        fields = _form_fields(path, wheel)
        with path.open("rb") as file, new_session() as session, reaching("upload it", Mirrors()):
            body = MultipartEncoder([*fields, ("content", (path.name, file, "application/octet-stream"))])
            headers = {"Content-Type": body.content_type}
            timeout = (TIMEOUT[0], _ANSWER_SECONDS)
            return session.post(url, body, headers=headers, auth=self._login, allow_redirects=False, timeout=timeout)


def wheels_by_channel(publisher: Publisher, selection: Selection) -> dict[Channel, list[PublishedWheel]]:
    """Returns the selected wheels on each selected channel's index, yanked or not, whose files are in the store."""
    by_wheel = Selection({axis: choices for axis, choices in selection.choices.items() if axis not in CHANNEL_AXES})
    by_channel = Selection({axis: choices for axis, choices in selection.choices.items() if axis in CHANNEL_AXES})
    stored = [published for published in publisher.find([], by_wheel) if not published.wheel.link]
    listing = publisher.log.record_keys()
    inventory = publisher.log.inventory_of_channels(listing)
    channels = dict.fromkeys(inventory.current(group.channel).channel for group in listing)
    selected = [channel for channel in channels if selection.admits(channel.axes)]
    if unmatched := by_channel.unmatched_in([channel.axes for channel in selected]):
        raise InputError(*(f"{selector} matches no channel in the store" for selector in unmatched))
    offered = {}
    for channel in selected:
        if wheels := [published for published in stored if channel.offers(published.wheel.channel)]:
            offered[channel] = wheels
    return offered


def _form_fields(path: Path, wheel: WheelRecord) -> list[tuple[str, Any]]:
    """Returns the fields that go with a wheel in an upload. A field that has several values is repeated."""
    fields: list[tuple[str, Any]] = [(":action", "file_upload"), ("protocol_version", "1"), ("filetype", "bdist_wheel")]
    with open_wheel(path) as archive:
        for name in _FIELDS:
            value = archive.metadata.get(name, [])
            values = value if isinstance(value, list) else [value]
            fields += [(name, text) for text in values]
    with path.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    python_tag = wheel.wheel_name.tags.partition("-")[0]
    return [*fields, ("pyversion", python_tag), ("sha256_digest", wheel.sha256), ("md5_digest", md5)]


def _filled(url: str, channel: Channel) -> str:
    torch = channel.runtime.label or channel.torch
    values = {"{channel}": channel.path, "{cuda}": channel.cuda_tag, "{torch}": torch, "{label}": channel.label}
    for placeholder, value in values.items():
        url = url.replace(placeholder, value)
    return url


def _explained(answer: requests.Response) -> str:
    status = answer.status_code
    text = " ".join(re.sub(r"<[^>]{0,500}>", " ", answer.text[:10_000]).split())  # without HTML tags
    said = f"it answered {status} {answer.reason}"
    if text:
        said += f" ({text[:200]})"
    if answer.is_redirect:
        return f"{said}, as for signing in; give the URL that takes uploads, and {_SIGN_IN}"
    if status == HTTPStatus.CONFLICT and "upstream" in text.lower():
        return f"{said}; CodeArtifact refuses a version that its upstream has, so use a repository with no upstream"
    if status == HTTPStatus.CONFLICT or _DUPLICATE.search(f"{answer.reason} {text}"):
        return f"{said}; it has a file of that name. Give its simple index as --check-url, to see if that is this file"
    if status in {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}:
        return f"{said}; {_SIGN_IN}"
    return f"{said}; make that index in the registry first" if status == HTTPStatus.NOT_FOUND else said
