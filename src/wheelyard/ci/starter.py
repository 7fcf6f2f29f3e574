"""`wheelyard init`."""

import json
from importlib import metadata, resources
from pathlib import Path

from wheelyard.model.errors import InputError
from wheelyard.model.locations import without_credentials

_WORKFLOWS = ("release.yml", "batch.yml", "job.yml", "build.yml", "pull-request.yml")
_REQUIREMENTS = """\
# What scripts/nox installs. It runs with the bucket's credential, so constraints.txt pins all that it brings in.
# When you move to another wheelyard, take that one's scripts/constraints.txt too.
wheelyard @ {}
"""


def write_starter(matrix: Path, github: bool, source: str | None, content: str | None = None) -> list[Path]:
    """Returns the files written. No file is ever overwritten; with `github`, an existing matrix is kept."""
    files = {} if github and matrix.exists() else {matrix: _template("matrix.yaml")}
    if content:
        files[matrix] = content.encode()
    if github:
        if matrix.name != "matrix.yaml":
            raise InputError("the workflows read matrix.yaml at the top of the repository; leave --matrix out")
        if source and without_credentials(source) != source:
            raise InputError("--source has a password, which would be committed; leave it out")
        root = matrix.parent
        files |= {root / ".github/workflows" / name: _template(name) for name in _WORKFLOWS}
        files |= {root / "noxfile.py": _template("noxfile.txt"), root / "scripts/nox": _template("nox")}
        files[root / "scripts/requirements.txt"] = _REQUIREMENTS.format(source or _own_source()).encode()
        files[root / "scripts/constraints.txt"] = _template("constraints.txt")
    if existing := [path for path in files if path.exists()]:
        raise InputError(*(f"{path} exists already; edit it, or move it away to get a new one" for path in existing))
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
        if text.startswith(b"#!"):
            path.chmod(0o755)
    return list(files)


def _template(name: str) -> bytes:
    return resources.files(__package__).joinpath("templates", name).read_bytes()


def _own_source() -> str:
    """Where this wheelyard was installed from. Its bare name would fetch whatever an index has under it."""
    origin = json.loads(metadata.distribution("wheelyard").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        raise InputError("say where the runners get wheelyard, with --source git+URL@COMMIT or a wheel's URL")
    url = without_credentials(origin["url"])
    return f"git+{url}@{origin['vcs_info']['commit_id']}" if "vcs_info" in origin else url
