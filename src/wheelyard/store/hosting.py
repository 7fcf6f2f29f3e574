"""How a store's keys are served over HTTP. pip and uv refuse a page that has the wrong content type."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from wheelyard.store.layout import FILES, OBJECTS, RECORDS

SIMPLE_JSON = "application/vnd.pypi.simple.v1+json"
_CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".json": "application/json",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".py": "text/plain; charset=utf-8",
    ".metadata": "text/plain; charset=utf-8",
}


@dataclass(frozen=True)
class Hosting:
    url: str  # where pip reaches the store, when the matrix names no better address
    finds_index_html: bool = True  # whether the host answers FOLDER/ with FOLDER/index.html
    is_never_public: bool = False  # whether `url` is known to answer only signed requests
    has_top_key: bool = False  # whether the empty key can be written, as in a bucket with a prefix
    uploads_per_hour: int | None = None  # if the host limits that

    @property
    def is_local(self) -> bool:
        return self.url.startswith("file:")

    def keys_of_page(self, key: str) -> list[str]:
        """Returns the keys to write a page under. pip asks for FOLDER/, where some hosts do not look for index.html."""
        folder, slash, name = key.rpartition("/")
        needs_copy = name == "index.html" and not self.finds_index_html and (folder or self.has_top_key)
        return [key, folder + slash] if needs_copy else [key]


def content_type(key: str) -> str:
    if key.endswith("/") or not key:
        return _CONTENT_TYPES[".html"]
    if "/simple/" in key and key.endswith("/index.json"):
        return SIMPLE_JSON
    return _CONTENT_TYPES.get(PurePosixPath(key).suffix, "application/octet-stream")


def cache_control(key: str) -> str:
    return "public, max-age=31536000, immutable" if key.startswith((FILES, OBJECTS, RECORDS)) else "no-cache"
