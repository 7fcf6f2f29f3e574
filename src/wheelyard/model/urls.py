"""URLs, and the secrets in them that must never be shown."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

MASK = "***"
_QUERY = re.compile(r"(?<=[\w/])\?[\w.~%-]+=[\w.~%&=+/-]*")  # a signed URL has its token there
# The path segments that are known not to be tokens.
_PLAIN_PARTS = {
    *("", "simple", "+simple", "pypi", "web", "whl", "torch", "pytorch", "conda", "conda-forge", "anaconda", "cloud"),
    *("root", "repository", "artifactory", "api"),
}
CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "PIP_CERT")


def ca_bundle() -> str | None:
    return next((os.environ[name] for name in CA_VARIABLES if os.environ.get(name)), None)


def parse_url(text: str) -> str:
    url = text.strip()
    with suppress(ValueError):  # urlsplit raises it for a malformed host or port
        if re.fullmatch(r"https?://[^\s/]\S*", url) and urlsplit(url).port != 0:
            return url.rstrip("/")
    raise ValueError("this is not a URL; write it like https://wheels.example.com, with %2F for a / in a password")


def path_of(file_url: str) -> Path:
    return Path(unquote(urlsplit(file_url).path))


def without_credentials(text: str) -> str:
    """Removes the user and password from every URL in the text, except ssh URLs, which need their user."""
    return re.sub(r"(?<=://)(?<!ssh://)[^/\s]{1,4096}@", "", text)


def masked(url: str) -> str:
    """Returns a URL that is safe in a shared file. The path and query are masked too, as they may hold a token."""
    address = urlsplit(without_credentials(url))
    path = "/".join(part if part in _PLAIN_PARTS else MASK for part in address.path.split("/"))
    return address._replace(path=path, query=MASK if address.query else "", fragment="").geturl()


def with_credentials_of(index: str, url: str) -> str:
    """Returns a file's URL with the index's user and password, if the file is on the index's own host."""
    file_parts = urlsplit(without_credentials(url))
    index_parts = urlsplit(index)
    index_host = index_parts.netloc.rpartition("@")[2]
    if file_parts.scheme == index_parts.scheme and file_parts.netloc == index_host:
        return file_parts._replace(netloc=index_parts.netloc).geturl()
    return url


@dataclass(frozen=True)
class PackageIndexes:
    """The places where an installer looks for packages."""

    urls: tuple[str, ...]  # simple indexes, in order of preference
    find_links: tuple[str, ...] = ()  # folders and pages of links
    stops_at_first: bool = False  # as uv does, at the first index that has the project; pip compares them all


@dataclass(frozen=True)
class Mirrors:
    """The URLs to download from. None stands for the public service."""

    pypi: str | None = None
    torch: str | None = None
    conda: str | None = None

    def with_secrets_of(self, other: Mirrors) -> Mirrors:
        """Restores the masked URLs of a saved plan from `other`, the builder's own mirrors, which have them in full."""
        urls = dict(vars(self))
        for name, full_url in vars(other).items():
            if full_url and urls[name] in {masked(full_url), without_credentials(full_url)}:
                urls[name] = full_url
        return Mirrors(**urls)


def redact(text: str, mirrors: Mirrors) -> str:
    """Returns the text without credentials, URL queries or the addresses of the mirrors."""
    text = _QUERY.sub(f"?{MASK}", without_credentials(text))
    for name, url in vars(mirrors).items():
        if not url:
            continue
        placeholder = f"<{name} mirror>"
        address = urlsplit(without_credentials(url))
        text = text.replace(address.geturl().rstrip("/"), placeholder)
        # Errors name the host alone, and files lie beside the index, not under it.
        for part in (address.hostname, re.sub(r"(/simple)?/*$", "", address.path)):
            if part and part in text:
                text = re.sub(rf"(?<![\w.-]){re.escape(part)}(?![\w-])", placeholder, text)
    return text
