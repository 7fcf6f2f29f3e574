"""The user's proxy and certificate settings in the form that each tool reads."""

import os

from wheelyard.model.urls import CA_VARIABLES, ca_bundle, without_credentials

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")


def certificate_variables() -> dict[str, str]:
    bundle = ca_bundle()
    variables = dict.fromkeys([*CA_VARIABLES, "GIT_SSL_CAINFO"], bundle) if bundle else {}
    return {**variables, **inherited("SSL_CERT_DIR", "GIT_SSL_CAINFO")}


def proxy_variables() -> dict[str, str]:
    """Returns the user's proxy variables, adding any missing scheme so that a password is recognised as one."""
    variables = inherited(*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES))
    return {name: f"http://{text}" if "@" in text and "://" not in text else text for name, text in variables.items()}


def build_network_variables() -> dict[str, str]:
    """Returns the network settings that a package's code may see, which hold no credentials."""
    return {**{name: without_credentials(url) for name, url in proxy_variables().items()}, **certificate_variables()}


def download_variables() -> dict[str, str]:
    """Returns the whole environment of a tool that downloads for us. HOME gives it the user's .netrc."""
    return {**inherited("PATH", "HOME", "NETRC", "TMPDIR", "LANG"), **proxy_variables(), **certificate_variables()}


def inherited(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
