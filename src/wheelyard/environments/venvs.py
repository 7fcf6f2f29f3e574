"""Virtual environments. uv fills them with hard links, so a second torch costs no disk."""

import fnmatch
import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from wheelyard.environments.integrity import damaged_distributions, edited_distributions
from wheelyard.model.cells import Cell, project_of
from wheelyard.model.errors import MachineError, ProgramError
from wheelyard.system.cache import Cache
from wheelyard.system.files import absolute
from wheelyard.system.network import build_network_variables, inherited, proxy_variables
from wheelyard.system.processes import Context

_UNINSTALLABLE = re.compile(r"Failed to (?:install: |read `)(\w[\w.-]*?)(?:-\d|==)")
_LARGE_PACKAGES = ("torch", "torchgen", "triton", "sympy", "mpmath", "numpy", "setuptools")
_NO_PYTHON_FILES = {"include", "__pycache__"}
_MOST_SECONDS = 6 * 3600  # for gigabytes on a slow line
_SETTINGS = {
    "UV_NO_PROGRESS": "1",
    "UV_NO_WRAP": "1",
    "UV_PYTHON_DOWNLOADS": "never",
    "UV_HTTP_TIMEOUT": "300",
    "UV_LOCK_TIMEOUT": "3600",
}


@dataclass(frozen=True)
class LocalWheels:
    """The channel's own wheels, for requirements that name them."""

    needed: Sequence[Path] = ()  # no other version or build of these projects is allowed
    find_links: Sequence[str] = ()  # folders and pages that are searched beside the indexes


_NO_LOCAL_WHEELS = LocalWheels()


@dataclass(frozen=True)
class Venv:
    root: Path

    @classmethod
    def create(cls, root: Path, interpreter: Path, context: Context) -> "Venv":
        run_uv("making an environment", ["venv", "--quiet", "--python", interpreter, root], context, blameless=True)
        return cls(root)

    @property
    def python(self) -> Path:
        return self.root / "bin" / "python"

    @property
    def site_packages(self) -> Path:
        (folder,) = self.root.glob("lib/python*/site-packages")
        return folder

    @property
    def outside(self) -> Path:
        """Links to the libraries that a user's own torch takes from outside site-packages."""
        return self.root / "outside"

    @property
    def outside_libraries(self) -> list[Path]:
        return sorted(self.outside.glob("*"))

    @property
    def library_path(self) -> list[str]:
        """What LD_LIBRARY_PATH needs for torch to import."""
        return [str(self.outside)] if self.outside.exists() else []

    @property
    def torch_version(self) -> str:
        return next(self.site_packages.glob("torch-*.dist-info")).stem.removeprefix("torch-")

    def install(
        self,
        task: str,
        requirements: Sequence[str],
        indexes: Sequence[str],
        context: Context,
        *,
        pure_sdists: Sequence[str] = (),
        local: LocalWheels = _NO_LOCAL_WHEELS,
        constraints: Sequence[str] = (),
        excluded: Sequence[str] = (),
    ) -> None:
        """Each requirement comes from the first of `indexes` that has a version of it that fits.

        Only `pure_sdists` are built: uv would use the machine's own compilers.
        """
        listing = self.root / "requirements.txt"  # so that no credential shows in the list of processes
        arguments: list[str | Path] = ["pip", "install", "--python", self.python, "--requirements", listing]
        arguments += ["--index-strategy=unsafe-first-match", "--link-mode=hardlink", "--only-binary=:all:"]
        arguments += [f"--no-binary={name}" for name in pure_sdists]
        arguments += [f"--find-links={location}" for location in local.find_links]
        pins = [*constraints, *(f"{project_of(one.name)} @ {one.resolve().as_uri()}" for one in local.needed)]
        for option, lines in {"constraints": pins, "excludes": excluded}.items():
            if lines:
                file = self.root / f"{option}.txt"
                file.write_text("\n".join(lines), encoding="utf-8")
                arguments += [f"--{option}={file.as_uri()}"]  # uv would split a path at its spaces
        listing.write_text("\n".join(requirements), encoding="utf-8")
        try:
            try:
                run_uv(task, arguments, context, indexes)
                damaged = damaged_distributions(self.site_packages)
            except ProgramError as error:
                if not (damaged := _UNINSTALLABLE.findall(error.output)):
                    raise
            if damaged:
                run_uv("discarding damaged downloads", ["cache", "clean", *damaged], context, blameless=True)
                for name in damaged:  # uv cannot uninstall by a damaged RECORD
                    for folder in self.site_packages.glob(f"{name}-*.dist-info"):
                        shutil.rmtree(folder)
                run_uv(task, arguments, context, indexes)
        finally:
            listing.unlink()

    def require_torch_cuda(self, cuda: str) -> None:
        """A mirror, or our table, can be wrong about which build a file is."""
        text = (self.site_packages / "torch" / "version.py").read_text(encoding="utf-8")
        match = re.search(r"^cuda\b.*= *['\"](\d+\.\d+)", text, re.MULTILINE)
        if not match or match[1] != cuda:
            found = f"CUDA {match[1]}" if match else "no CUDA"
            raise MachineError(
                f"the torch that was installed has {found}, not CUDA {cuda}. If the matrix names `mirrors`, "
                "check that they serve the same files as the public indexes"
            )

    def share_bytecode(self, cache: Cache) -> None:
        """Compiling torch's Python files costs more than importing them, and would be paid in every environment.

        uv's hard links keep the size and date by which Python tells that a compiled file is still good.
        """
        site = self.site_packages
        release = f"torch-{self.torch_version}"
        for package in _LARGE_PACKAGES:
            for top, folders, names in os.walk(site / package):
                folders[:] = set(folders) - _NO_PYTHON_FILES
                if "__init__.py" in names and not Path(top, "__pycache__").exists():
                    shared = cache.root / "bytecode" / release / os.path.relpath(top, site)
                    shared.mkdir(parents=True, exist_ok=True)
                    Path(top, "__pycache__").symlink_to(shared)

    def discard_edited_downloads(self, since: float, context: Context) -> list[str]:
        """A file that was edited in place is the cache's too. Returns the distributions that had one."""
        edited = edited_distributions(self.site_packages, since)
        if edited:
            run_uv("discarding edited downloads", ["cache", "clean", *edited], context, blameless=True)
        return edited

    def libraries(self) -> dict[str, Path]:
        """Every shared library that is installed, by file name. torch's and NVIDIA's come first."""
        site = self.site_packages
        found = (Path(top, name) for top, _, names in os.walk(site) for name in fnmatch.filter(names, "lib*.so*"))
        paths = [path.relative_to(site) for path in found]
        return {path.name: path for path in sorted(paths, key=lambda one: (one.parts[0] in {"torch", "nvidia"}, one))}


def discard_bytecode(cell: Cell, cache: Cache) -> None:
    """Python makes it again. The folders stay, as running builds have links to them."""
    folders = [f"bytecode/torch-{cell.torch}.*", f"environments/python{cell.python}-*"]
    for path in (path for folder in folders for path in cache.root.glob(f"{folder}/**/*.pyc")):
        path.unlink(missing_ok=True)


def run_uv(
    task: str,
    arguments: Sequence[str | Path],
    context: Context,
    indexes: Sequence[str] = (),
    blameless: bool = False,
) -> None:
    """uv may itself run a stranger's build backend, so no password is in its environment."""
    with context.cache.scratch() as scratch:
        config, home = scratch / "uv.toml", scratch / "home"
        home.mkdir()
        config.write_text(_config(indexes), encoding="utf-8")
        paths = {
            "HOME": str(home),
            "NETRC": str(absolute(os.environ.get("NETRC") or "~/.netrc")),
            "UV_CACHE_DIR": str(context.cache.root / "uv"),
        }
        env = inherited("PATH", "TMPDIR", "LANG") | build_network_variables() | paths | _SETTINGS
        context.run(
            task,
            [find_uv_bin(), "--config-file", config, *arguments],
            env=env,
            timeout=_MOST_SECONDS,
            blameless=blameless,
            ends_daemons=True,
        )


def _config(indexes: Sequence[str]) -> str:
    proxies = {name.lower(): url for name, url in proxy_variables().items() if url}
    settings: dict[str, object] = {
        f"{scheme}-proxy": url
        for scheme in ("http", "https")
        if (url := proxies.get(f"{scheme}_proxy") or proxies.get("all_proxy"))
    }
    settings["no-proxy"] = proxies.get("no_proxy", "").replace(",", " ").split()
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    for number, url in enumerate(indexes, start=1):
        lines += ["[[index]]", f"url = {json.dumps(url)}", f"default = {json.dumps(number == len(indexes))}"]
    return "\n".join(lines)
