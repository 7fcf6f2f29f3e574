"""`wheelyard init`: writes a starter matrix and, for GitHub, the workflows that build it."""

import json
import os
import re
from importlib import metadata, resources
from pathlib import Path

from packaging.direct_url import DirectUrl

from wheelyard.model.errors import InputError
from wheelyard.model.urls import without_credentials
from wheelyard.system.files import write_whole
from wheelyard.system.processes import run

_WORKFLOWS = ("release.yml", "batch.yml", "job.yml", "build.yml", "pages.yml", "pull-request.yml")
_REQUIREMENTS = """\
# What scripts/nox installs. It runs with the store's credential, so constraints.txt pins all that it brings in.
# To move to another wheelyard, install it and run `wheelyard init --github` again.
wheelyard @ {}
"""


def write_starter(matrix: Path, github: bool, source: str | None, content: str | None = None) -> list[Path]:
    """Writes the starter files, and returns their paths.

    With `github`, an existing matrix is kept, and the files of an earlier `init` are updated if git has their content.
    No other file is ever overwritten.
    """
    new_files = {}
    updates = {}
    if content:
        new_files[matrix] = content.encode()
    elif not (github and matrix.exists()):
        new_files[matrix] = _template("matrix.yaml")
    if github:
        if matrix.name != "matrix.yaml":
            raise InputError("the workflows read matrix.yaml at the top of the repository; leave --matrix out")
        if source and without_credentials(source) != source:
            raise InputError("--source has a password, which would be committed; leave it out")
        root = matrix.parent
        github_files = _github_files(root, source or _own_source())
        if _has_earlier_init(root):
            updates = {
                path: text for path, text in github_files.items() if not path.exists() or path.read_bytes() != text
            }
        else:
            new_files |= github_files
            new_files[root / "noxfile.py"] = _template("noxfile.txt")
    problems = [
        f"{path} exists already; edit it, or move it away to get a new one" for path in new_files if path.exists()
    ]
    problems += [
        f"{path} would be replaced, but git does not have it as it is; commit it, or move it away"
        for path in updates
        if path.exists() and not (_is_committed(path) or _is_as_init_wrote_it(path))
    ]
    if problems:
        raise InputError(*problems)
    for path, text in (new_files | updates).items():
        write_whole(path, text)
        if text.startswith(b"#!"):
            path.chmod(0o755)
    return [*new_files, *updates]


def _has_earlier_init(root: Path) -> bool:
    requirements = root / "scripts/requirements.txt"
    return requirements.is_file() and bool(re.search(rb"(?m)^wheelyard @", requirements.read_bytes()))


def _is_as_init_wrote_it(path: Path) -> bool:
    return bool(re.fullmatch(re.escape(_REQUIREMENTS).replace(r"\{\}", ".*").encode(), path.read_bytes()))


def _github_files(root: Path, source: str) -> dict[Path, bytes]:
    """Returns the files that change with wheelyard's version, each with its content."""
    return {
        **{root / ".github/workflows" / name: _template(name) for name in _WORKFLOWS},
        root / "scripts/nox": _template("nox"),
        root / "scripts/requirements.txt": _REQUIREMENTS.format(source).encode(),
        root / "scripts/constraints.txt": _template("constraints.txt"),
    }


def _is_committed(path: Path) -> bool:
    def git_succeeds(*arguments: str) -> bool:
        return not run(["git", *arguments, "--", path.name], env=os.environ, cwd=path.parent).failed

    return git_succeeds("ls-files", "--error-unmatch") and git_succeeds("diff", "--quiet", "HEAD")


def _template(name: str) -> bytes:
    return resources.files(__package__).joinpath("templates", name).read_bytes()


def _own_source() -> str:
    """Returns the URL that this wheelyard came from. Its bare name would fetch whatever an index has by that name."""
    text = metadata.distribution("wheelyard").read_text("direct_url.json")
    if not text:
        raise InputError("say where the runners get wheelyard, with --source git+URL@COMMIT or a wheel's URL")
    origin = DirectUrl.from_dict(json.loads(text))
    url = without_credentials(origin.url)
    return f"git+{url}@{origin.vcs_info.commit_id}" if origin.vcs_info else url
