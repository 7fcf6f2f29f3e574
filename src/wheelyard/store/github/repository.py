"""A repository's addresses, and the token that may write to it."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from wheelyard.model.errors import InputError
from wheelyard.model.urls import without_credentials

_GITHUB = "https://github.com"
TOKEN_FIX = "set GITHUB_TOKEN to a token that may write the repository's contents; a workflow needs `contents: write`"


@dataclass(frozen=True)
class Repository:
    owner: str
    name: str
    server_url: str
    api_url: str
    token: str = field(repr=False)  # empty if there is none: reading needs no token

    @classmethod
    def at(cls, location: str) -> "Repository":
        match = re.fullmatch(r"github://([\w-]+)/([\w.-]+?)(?:\.git)?/?", location, re.IGNORECASE | re.ASCII)
        if not match or match[2] in {".", ".."}:
            raise InputError(f"the store {without_credentials(location)} is not of the form github://OWNER/REPO")
        server_url = os.environ.get("GITHUB_SERVER_URL", "").rstrip("/") or _GITHUB
        usual_api_url = "https://api.github.com" if server_url == _GITHUB else f"{server_url}/api/v3"
        api_url = os.environ.get("GITHUB_API_URL", "").rstrip("/") or usual_api_url
        if server_url == _GITHUB and api_url != usual_api_url:  # the other server's token would go to github.com
            raise InputError("GITHUB_API_URL names another server; set GITHUB_SERVER_URL to that server too")
        return cls(match[1], match[2], server_url, api_url, os.environ.get("GITHUB_TOKEN", "").strip())

    def __str__(self) -> str:
        return f"github://{self.owner}/{self.name}"

    @property
    def url(self) -> str:
        return f"{self.server_url}/{self.owner}/{self.name}"

    @property
    def git_url(self) -> str:
        """The URL to fetch from and push to. It holds the token."""
        login = f"x-access-token:{quote(self.token, safe='')}@" if self.token else ""
        return f"{self.url}.git".replace("://", f"://{login}", 1)

    @property
    def site_url(self) -> str:
        """Where Pages serves the repository. With a custom domain, it redirects from there."""
        if urlsplit(self.server_url).hostname != "github.com":
            return f"{self.server_url}/pages/{self.owner}/{self.name}"
        host = f"{self.owner.lower()}.github.io"
        return f"https://{host}" if self.name.lower() == host else f"https://{host}/{self.name}"

    def download_url(self, tag: str, asset_name: str) -> str:
        return f"{self.url}/releases/download/{quote(tag)}/{quote(asset_name)}"
