"""The pages for installers: PEP 503 HTML and PEP 691 JSON."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from wheelyard.site.templates import render
from wheelyard.store.inventory import PublishedWheel

_API_VERSION = "1.1"


def project_html(project: str, wheels: Sequence[PublishedWheel], root: str, digest: str) -> bytes:
    return render("simple_project.html", title=project, wheels=wheels, root=root, digest=digest)


def project_json(project: str, wheels: Sequence[PublishedWheel], root: str, digest: str) -> bytes:
    versions = list(dict.fromkeys(published.wheel.wheel_name.version for published in wheels))
    return _document(digest, name=project, versions=versions, files=[_file(published, root) for published in wheels])


def projects_html(projects: Sequence[str], digest: str) -> bytes:
    return render("simple_projects.html", title="Projects", projects=projects, digest=digest)


def projects_json(projects: Sequence[str], digest: str) -> bytes:
    return _document(digest, projects=[{"name": project} for project in projects])


def _file(published: PublishedWheel, root: str) -> dict[str, Any]:
    wheel = published.wheel
    # No "dist-info-metadata": pip before 23.2 crashes on its value in JSON.
    fields = {
        "filename": wheel.filename,
        "url": published.url(root),
        "hashes": {"sha256": wheel.sha256},
        "core-metadata": {"sha256": wheel.metadata_sha256} if wheel.metadata_sha256 else None,
        "requires-python": wheel.requires_python,
        "size": wheel.size,
        "upload-time": published.upload_time,
    }
    if published.yanked is not None:
        fields["yanked"] = published.yanked or True  # PEP 691 allows no empty reason
    return {name: value for name, value in fields.items() if value is not None}


def _document(digest: str, **content: object) -> bytes:
    return to_json({"meta": {"api-version": _API_VERSION, "_records": digest}} | content)
