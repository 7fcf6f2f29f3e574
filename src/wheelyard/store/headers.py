"""The headers under which each key is served. pip and uv refuse a page with the wrong type."""

from pathlib import PurePosixPath

from wheelyard.store.layout import FILES, RECORDS

SIMPLE_JSON = "application/vnd.pypi.simple.v1+json"
_BY_SUFFIX = {
    ".html": "text/html; charset=utf-8",
    ".json": "application/json",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".metadata": "text/plain; charset=utf-8",
}


def content_type(key: str) -> str:
    if key.endswith("/") or not key:
        return _BY_SUFFIX[".html"]
    if "/simple/" in key and key.endswith("/index.json"):
        return SIMPLE_JSON
    return _BY_SUFFIX.get(PurePosixPath(key).suffix, "application/octet-stream")


def cache_control(key: str) -> str:
    return "public, max-age=31536000, immutable" if key.startswith((FILES, RECORDS)) else "no-cache"
