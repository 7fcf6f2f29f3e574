"""Resolves git refs, and fetches a commit's files with submodules and Git LFS."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.version import InvalidVersion, Version

from wheelyard.jobs.sources import FolderSource, GitSource
from wheelyard.model.errors import ProgramError
from wheelyard.model.text import digest_of
from wheelyard.model.urls import without_credentials
from wheelyard.sources.folders import remove_links_out
from wheelyard.system.files import digest_of_files, write_whole
from wheelyard.system.network import certificate_variables
from wheelyard.system.processes import Context

_CREDENTIAL_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$WHEELYARD_GIT_USER" "$WHEELYARD_GIT_KEY"; }; f"""


def resolve_ref(url: str, ref: str, context: Context) -> str:
    """Returns the commit that a tag, branch or short hash names. Raises LookupError if there is none."""
    if re.fullmatch(r"[0-9a-f]{40}", ref):
        return ref
    listing = _git(context, url, None, "ls-remote", "--", url, ref, f"{ref}^{{}}")
    commits = {name: commit for commit, name in re.findall(r"^([0-9a-f]{40})\t(\S+)$", listing, re.MULTILINE)}
    for name in (f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", f"{ref}^{{}}", ref):
        if name in commits:
            return str(commits[name])
    if re.fullmatch(r"[0-9a-f]{7,39}", ref):
        with context.cache.scratch() as scratch:
            history = _history(url, scratch, context)
            candidates = _git(context, url, history, "rev-parse", f"--disambiguate={ref}").split()
        if len(candidates) == 1:
            return candidates[0]
    raise LookupError(f"{without_credentials(url)} has no tag, branch or commit {ref!r}")


def version_from_tags(source: GitSource | FolderSource, context: Context) -> str | None:
    """Returns the version that setuptools-scm would give, as a build gets no history to work it out from."""
    describe = ["describe", "--tags", "--long", "--match=*[0-9]*"]
    with suppress(ProgramError, InvalidVersion), context.cache.scratch() as scratch:
        if isinstance(source, GitSource):
            described = _git(context, source.url, _history(source.url, scratch, context), *describe, source.commit)
        else:
            described = _git(context, source.path, Path(source.path), *describe)
        tag, distance, _ = described.split()[-1].rsplit("-", 2)
        version = Version(re.sub(r"^\D*", "", tag))
        if distance == "0":
            return version.public
        following = re.sub(r"\d+$", lambda last: str(int(last[0]) + 1), version.public.partition(".dev")[0])
        return f"{following}.dev{distance}"
    return None


def _history(url: str, scratch: Path, context: Context) -> Path:
    """Clones a repository's commits and tags, without its files if the server allows."""
    _git(context, url, scratch, "clone", "--quiet", "--bare", "--filter=tree:0", "--", url, "history")
    return scratch / "history"


def check_out(source: GitSource, tree: Path, find_git_lfs: Callable[[], Path], context: Context) -> None:
    """Copies the commit's files to `tree`. No `.git` is kept, as its settings can hold a credential."""
    name = digest_of([without_credentials(source.url), source.commit])
    checkout = context.cache.root / "checkouts" / name
    digest_file = checkout.with_suffix(".sha256")
    with context.cache.lock(f"checkout-{name}"):
        if not (digest_file.exists() and digest_file.read_bytes() == _digest(checkout)):
            shutil.rmtree(checkout, ignore_errors=True)
            with context.cache.scratch() as scratch:
                _fetch(source, scratch / "tree", find_git_lfs, context)
                write_whole(digest_file, _digest(scratch / "tree"))
                (scratch / "tree").rename(checkout)
        shutil.copytree(checkout, tree, symlinks=True)


def read_files(source: GitSource, names: Sequence[str], context: Context) -> dict[str, bytes]:
    """Returns the named files that exist. It fetches no submodule and, if the server allows, no other file."""
    with context.cache.scratch() as scratch:
        git = partial(_git, context, source.url, scratch)
        git("init", "--quiet")
        git("remote", "add", "origin", "--", source.url)
        git("fetch", "--quiet", "--depth=1", "--filter=blob:none", "origin", source.commit)
        git("sparse-checkout", "set", "--no-cone", *(f"/{Path(source.subdirectory, name)}" for name in names))
        git("checkout", "--quiet", "--detach", "FETCH_HEAD")
        paths = [scratch / source.subdirectory / name for name in names]
        remove_links_out(scratch)
        return {path.name: path.read_bytes() for path in paths if path.is_file()}


def apply_patch(name: str, patch: Path, tree: Path, context: Context) -> None:
    # The ceiling stops git from taking a repository above the tree for the one to patch.
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CEILING_DIRECTORIES": str(tree.parent)}
    context.run(f"applying {name}", ["git", "apply", "--ignore-whitespace", patch], cwd=tree, env=env)


def _digest(tree: Path) -> bytes:
    """Hashes a tree. A link is hashed by its text and not followed, as it may lead outside."""
    paths = sorted(tree.rglob("*"))
    links = [(str(path.relative_to(tree)), str(path.readlink())) for path in paths if path.is_symlink()]
    return (digest_of_files((path for path in paths if not path.is_symlink()), tree) + digest_of(links)).encode()


def _fetch(source: GitSource, tree: Path, find_git_lfs: Callable[[], Path], context: Context) -> None:
    git = partial(_git, context, source.url, tree)
    tree.mkdir()
    git("init", "--quiet")
    git("remote", "add", "origin", "--", source.url)
    git("fetch", "--quiet", "--depth=1", "origin", source.commit)
    git("checkout", "--quiet", "--detach", "FETCH_HEAD")
    git("submodule", "update", "--quiet", "--init", "--recursive", "--checkout", "--depth=1")
    if any(b"filter=lfs" in path.read_bytes() for path in tree.rglob(".gitattributes") if path.is_file()):
        pull = "git lfs install --local --skip-smudge --skip-repo && git lfs pull"
        programs = find_git_lfs()
        git("-c", f"alias.pull-lfs=!{pull}", "pull-lfs", extra_path=programs)
        git("submodule", "foreach", "--recursive", pull, extra_path=programs)
    for path in list(tree.rglob(".git")):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def git_for(url: str) -> tuple[list[str], dict[str, str]]:
    """Returns the start of a git command for this remote, and its variables. They carry the URL's credentials.

    It runs in the user's own environment, which holds their keys and credential helpers.
    """
    env = {
        name: value for name, value in os.environ.items() if name not in {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"}
    }
    env |= certificate_variables() | {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
    options = ["-c", "core.autocrlf=false"]
    if url.startswith(("/", "file:")):  # only a local repository may have local submodules
        options += ["-c", "protocol.file.allow=always"]
    address = urlsplit(url) if url.startswith("http") else None
    if address and address.username:
        # Credentials go in the environment, because every user of the machine can read a command line.
        env |= {"WHEELYARD_GIT_USER": unquote(address.username), "WHEELYARD_GIT_KEY": unquote(address.password or "")}
        helper = f"credential.{without_credentials(f'{address.scheme}://{address.netloc}')}.helper"
        options += ["-c", f"{helper}=", "-c", f"{helper}={_CREDENTIAL_HELPER}"]
    return ["git", *options], env


def _git(context: Context, url: str, folder: Path | None, *arguments: str, extra_path: Path | None = None) -> str:
    command, env = git_for(url)
    if extra_path:
        env["PATH"] = f"{extra_path}{os.pathsep}{env.get('PATH', os.defpath)}"
    command += map(without_credentials, arguments) if url.startswith("http") else arguments
    return context.run(f"fetching {without_credentials(url)}", command, cwd=folder, env=env, blameless=True)
