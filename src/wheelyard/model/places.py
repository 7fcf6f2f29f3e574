"""Where wheels go, and where downloads come from."""

from dataclasses import dataclass, field

from wheelyard.model.sources import Mirrors

DEFAULT_STORE = "wheelhouse"


@dataclass(frozen=True)
class Places:
    store: str = DEFAULT_STORE
    url: str | None = None
    single_writer: bool = False
    mirrors: Mirrors = field(default_factory=Mirrors)
