"""The pages for installers: PEP 503 HTML and PEP 691 JSON."""

import json
from collections.abc import Sequence
from typing import Any

from wheelyard.pages.templates import render
from wheelyard.store.listings import Listing

_API_VERSION = "1.1"
_PROJECT_TO_ROOT = "../../../../"


def project_html(project: str, listings: Sequence[Listing], digest: str) -> bytes:
    return render("simple_project.html", title=project, listings=listings, root=_PROJECT_TO_ROOT, digest=digest)


def project_json(project: str, listings: Sequence[Listing], digest: str) -> bytes:
    versions = list(dict.fromkeys(listing.wheel.filename.split("-")[1] for listing in listings))
    return _document(digest, name=project, versions=versions, files=[_file(listing) for listing in listings])


def projects_html(projects: Sequence[str], digest: str) -> bytes:
    return render("simple_projects.html", title="Projects", projects=projects, digest=digest)


def projects_json(projects: Sequence[str], digest: str) -> bytes:
    return _document(digest, projects=[{"name": project} for project in projects])


def _file(listing: Listing) -> dict[str, Any]:
    wheel = listing.wheel
    # No "dist-info-metadata": pip before 23.2 crashes on its value in JSON.
    fields = {
        "filename": wheel.filename,
        "url": listing.url(_PROJECT_TO_ROOT),
        "hashes": {"sha256": wheel.sha256},
        "core-metadata": {"sha256": wheel.metadata_sha256} if wheel.metadata_sha256 else None,
        "requires-python": wheel.requires_python,
        "size": wheel.size,
        "upload-time": listing.upload_time,
        "yanked": None if listing.yanked is None else listing.yanked or True,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _document(digest: str, **content: object) -> bytes:
    return json.dumps({"meta": {"api-version": _API_VERSION, "_records": digest}} | content).encode()
