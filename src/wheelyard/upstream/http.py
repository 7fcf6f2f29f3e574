"""HTTP with the user's proxy, certificates and .netrc, and with retries."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from wheelyard import __version__
from wheelyard.model.errors import MachineError
from wheelyard.model.sources import Mirrors
from wheelyard.system.logs import redact
from wheelyard.system.network import ca_bundle

TIMEOUT = (15.0, 120.0)


def new_session() -> requests.Session:
    session = requests.Session()
    session.headers["User-Agent"] = f"wheelyard/{__version__}"
    session.verify = ca_bundle() or True
    retry = Retry(total=3, connect=1, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


@contextmanager
def reaching(task: str, mirrors: Mirrors) -> Iterator[None]:
    """Turns a failed request into a MachineError."""
    try:
        yield
    except requests.RequestException as error:
        cause: Any = getattr(error.args[0], "reason", error) if error.args else error
        raise MachineError(
            redact(f"cannot {task}: {cause}. Check the network, proxy and mirrors, and run again", mirrors)
        ) from None
