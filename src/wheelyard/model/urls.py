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
_PLAIN_PARTS = {
    *("", "simple", "+simple", "pypi", "web", "whl", "torch", "pytorch", "conda", "conda-forge", "anaconda", "cloud"),
    *("root", "repository", "artifactory", "api"),
}
CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "PIP_CERT")


def ca_bundle() -> str | None:
    return next(filter(None, map(os.environ.get, CA_VARIABLES)), None)


def parse_url(text: str) -> str:
    with suppress(ValueError):
        if re.fullmatch(r"https?://[^\s/]\S*", text.strip()) and urlsplit(text.strip()).port != 0:
            return text.strip().rstrip("/")
    raise ValueError("this is not a URL; write it like https://wheels.example.com, with %2F for a / in a password")


def path_of(file_url: str) -> Path:
    return Path(unquote(urlsplit(file_url).path))


def without_credentials(text: str) -> str:
    """Drop the user and password from every URL in the text, but for ssh, which needs its user."""
    return re.sub(r"(?<=://)(?<!ssh://)[^/\s]{1,4096}@", "", text)


def masked(url: str) -> str:
    """For a file that is passed around. Some services put a token in the path or the query."""
    address = urlsplit(without_credentials(url))
    path = "/".join(part if part in _PLAIN_PARTS else MASK for part in address.path.split("/"))
    return address._replace(path=path, query=address.query and MASK, fragment="").geturl()


def with_credentials_of(index: str, url: str) -> str:
    """A file on an index's own host gets the index's user and password."""
    address, home = urlsplit(without_credentials(url)), urlsplit(index)
    same_host = (address.scheme, address.netloc) == (home.scheme, home.netloc.rpartition("@")[2])
    return address._replace(netloc=home.netloc).geturl() if same_host else url


@dataclass(frozen=True)
class PackageIndexes:
    """Where packages are looked for."""

    urls: tuple[str, ...]  # simple indexes, in order of preference
    find_links: tuple[str, ...] = ()  # folders and pages of links
    stops_at_first: bool = False  # as uv does, at the first index that has the project; pip compares them all


@dataclass(frozen=True)
class Mirrors:
    """None stands for the public service."""

    pypi: str | None = None
    torch: str | None = None
    conda: str | None = None

    def with_secrets_of(self, other: Mirrors) -> Mirrors:
        """A saved plan's URLs are masked; a builder's own matrix has them whole."""
        own = {name: url for name, url in vars(other).items() if url}
        return Mirrors(
            **{
                name: own[name] if name in own and url in {masked(own[name]), without_credentials(own[name])} else url
                for name, url in vars(self).items()
            }
        )


def redact(text: str, mirrors: Mirrors) -> str:
    text = _QUERY.sub(f"?{MASK}", without_credentials(text))
    for name, url in vars(mirrors).items():
        if url:
            address = urlsplit(without_credentials(url))
            text = text.replace(address.geturl().rstrip("/"), f"<{name} mirror>")
            # Errors name the host alone, and files lie beside the index, not under it.
            for part in filter(None, [address.hostname, re.sub(r"(/simple)?/*$", "", address.path)]):
                if part in text:
                    text = re.sub(rf"(?<![\w.-]){re.escape(part)}(?![\w-])", f"<{name} mirror>", text)
    return text
