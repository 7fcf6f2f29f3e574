"""Tells what kind a dependency file is, and reads it or says what to give instead.

People rename such files, so the content counts too. The readers that are slow to load are loaded only when needed.
"""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from wheelyard.installer.requirement_files import parse_requirements, text_of
from wheelyard.model.errors import InputError
from wheelyard.requirements.dependencies import Dependencies, TomlTable

_PYTHON_IN_A_HEADER = re.compile(
    r"^#.*(?:pip-compile with [Pp]ython |uv pip compile .*--python(?:-version)?[ =])(3\.\d+)", re.MULTILINE
)
_FROM_SETUP = "run `uv pip compile {path} -o requirements.txt`, and give that"
_FROM_PIXI = "give its environment, as with `init --from .pixi/envs/default`"


@dataclass(frozen=True)
class _Kind:
    description: str
    name: str  # these two are patterns, and either one tells
    content: str | None
    instead: str

    def refuse(self, path: Path, text: str) -> None:
        is_named = re.fullmatch(self.name, path.name, re.IGNORECASE)
        if is_named or (self.content and re.search(self.content, text, re.MULTILINE)):
            raise InputError(f"{path} is {self.description}, which is not read; {self.instead.format(path=path)}")


_UNREAD = (
    _Kind("a setup script", r".*\.py|setup\.cfg", None, _FROM_SETUP),
    _Kind("a file of pixi", r"pixi\.(toml|lock)", r"^\[(workspace|pypi-dependencies)\]|^environments:", _FROM_PIXI),
    _Kind("a file of Pipenv", r"Pipfile(\.lock)?", None, "give what `pipenv requirements` prints"),
    _Kind("PDM's lock file", r"pdm\.lock", r"^lock_version\b", "give what `pdm export --without-hashes` prints"),
    _Kind(
        "a list of conda's files",
        r"conda-lock\.ya?ml",
        r"^@EXPLICIT|^# \$ conda create --name",
        "give an environment.yml, such as `conda env export` prints",
    ),
    _Kind("a Dockerfile", r"(.*\.)?(Docker|Container)file(\..*)?", r"^FROM \S+:", "give its image's `pip freeze`"),
    _Kind("a notebook", r".*\.ipynb", None, "give its environment's `pip freeze`"),
)
_NOT_INSTALLED = (
    _Kind("uv's lock file", r"uv\.lock", r"^\[package\.metadata\]", "give what `uv export` prints"),
    _Kind("Poetry's lock file", r"poetry\.lock", r"^content-hash\b", "give what `poetry export` prints"),
    _Kind("a project's own file", r"pyproject\.toml", r"^\[(project|tool\.\w+)", "name its folder, without -r"),
)


def read_to_install(path: Path) -> Dependencies:
    """Reads a requirements file, a pylock.toml without its extras, or an environment.yml."""
    return _read(path, (*_UNREAD, *_NOT_INSTALLED), with_all_extras=False)


def read_whole(path: Path) -> Dependencies:
    """Reads any kind that we can, with every extra and group."""
    return _read(path, _UNREAD, with_all_extras=True)


def _read(path: Path, refused: tuple[_Kind, ...], with_all_extras: bool) -> Dependencies:
    text = text_of(path)
    is_pylock = re.search(r"^created-by\s*=", text, re.MULTILINE)  # it may have any tool's table
    for kind in () if is_pylock else refused:
        kind.refuse(path, text)
    suffix = path.suffix.lower()
    if suffix in {".yml", ".yaml"} or re.search(r"^dependencies:", text, re.MULTILINE):
        from wheelyard.requirements.conda_files import read_environment_file

        return read_environment_file(path)
    has_tables = re.search(r"^\[[\w.\[\]-]+\]\s*$", text, re.MULTILINE)
    if has_tables or (suffix in {".toml", ".lock"} and not path.name.startswith("requirements")):
        return _read_toml(path, text, with_all_extras)
    header = _PYTHON_IN_A_HEADER.search(text)
    return Dependencies(parse_requirements(text, path), f"=={header[1]}.*" if header else "")


def _read_toml(path: Path, text: str, with_all_extras: bool) -> Dependencies:
    from packaging.pylock import PylockValidationError

    try:
        return _read_document(path, tomllib.loads(text), with_all_extras)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from None
    except ExceptionGroup as errors:
        raise InputError(*(f"{path}: {error}" for error in errors.exceptions)) from None
    except (ValueError, PylockValidationError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: has a key that is missing or of the wrong type ({error}); fix or remake it"
        ) from None


def _read_document(path: Path, document: TomlTable, with_all_extras: bool) -> Dependencies:
    from wheelyard.requirements.lock_files import read_pylock, read_uv_or_poetry_lock
    from wheelyard.requirements.pyproject_files import read_pyproject

    if "lock-version" in document:
        return read_pylock(path, document, with_all_extras)
    if not with_all_extras:
        raise InputError(f"{path} is no pylock.toml; give one of those, a requirements file or an environment.yml")
    if "package" in document:
        return read_uv_or_poetry_lock(path, document)
    if document.keys() & {"project", "tool", "dependency-groups", "build-system"}:
        return read_pyproject(path, document)
    raise InputError(f"{path}: is neither a pyproject.toml nor a lock file of uv, Poetry or pip")
