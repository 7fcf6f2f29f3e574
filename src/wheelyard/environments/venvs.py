"""Virtual environments. uv fills them with hard links, so a second torch costs no disk."""

import fnmatch
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from wheelyard.environments.integrity import damaged_distributions
from wheelyard.model.axes import NO_TORCH
from wheelyard.model.errors import MachineError, ProgramError
from wheelyard.model.wheel_names import WheelName
from wheelyard.system.files import absolute, remove_tree
from wheelyard.system.network import build_network_variables, inherited, proxy_variables
from wheelyard.system.processes import Context

_UNINSTALLABLE = re.compile(r"Failed to (?:install: |read `)(\w[\w.-]*?)(?:-\d|==)")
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
    base: Path  # its interpreter
    linked: Sequence[Path] = ()  # the folders of a user's own environment that it has links into

    @classmethod
    def create(cls, root: Path, interpreter: Path, context: Context) -> "Venv":
        run_uv("making an environment", ["venv", "--quiet", "--python", interpreter, root], context, blameless=True)
        return cls(root, interpreter)

    @property
    def paths(self) -> list[Path]:
        """All that its Python needs to read."""
        return [self.root, self.base.parent.parent, *self.linked]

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
        versions = (folder.stem.removeprefix("torch-") for folder in self.site_packages.glob("torch-*.dist-info"))
        return next(versions, NO_TORCH)

    def install(
        self,
        task: str,
        requirements: Sequence[str],
        indexes: Sequence[str],
        context: Context,
        *,
        local: LocalWheels = _NO_LOCAL_WHEELS,
        constraints: Sequence[str] = (),
        excluded: Sequence[str] = (),
    ) -> None:
        """Each requirement comes from the first of `indexes` that has a wheel of it that fits. Nothing is built."""
        site_packages = self.site_packages.relative_to(self.root)
        with context.cache.scratch() as scratch, self._emptied(context) as real:
            arguments: list[str | Path] = ["pip", "install", "--python", self.python, "--prefix", real]
            arguments += ["--index-strategy=unsafe-first-match", "--link-mode=hardlink", "--only-binary=:all:"]
            pins = [
                *constraints,
                *(f"{WheelName.parse(one.name).project} @ {one.resolve().as_uri()}" for one in local.needed),
            ]
            # In files, so that no credential shows in the list of processes.
            for option, lines in {"requirements": requirements, "constraints": pins, "excludes": excluded}.items():
                if lines or option == "requirements":
                    (file := scratch / f"{option}.txt").write_text("\n".join(lines), encoding="utf-8")
                    # uv would split the others' paths at their spaces.
                    arguments += [f"--{option}={file if option == 'requirements' else file.as_uri()}"]
            try:
                run_uv(task, arguments, context, indexes, local.find_links)
                damaged = damaged_distributions(real / site_packages)
            except ProgramError as error:
                if not (damaged := _UNINSTALLABLE.findall(error.output)):
                    raise
            if damaged:
                run_uv("discarding damaged downloads", ["cache", "clean", *damaged], context, blameless=True)
                for name in damaged:  # uv cannot uninstall by a damaged RECORD
                    for folder in (real / site_packages).glob(f"{name}-*.dist-info"):
                        shutil.rmtree(folder)
                run_uv(task, arguments, context, indexes, local.find_links)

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

    @contextmanager
    def private_copy(self, with_libraries: bool) -> Iterator[None]:
        """For a build that edits installed files, which are hard links into the cache. Its edits end with the block."""

        def copy(source: str, target: str) -> object:
            return (shutil.copy2 if with_libraries or ".so" not in Path(source).name else os.link)(source, target)

        site = self.site_packages
        shared = site.rename(site.with_name("shared"))
        try:
            shutil.copytree(shared, site, symlinks=True, copy_function=copy)
            yield
        finally:
            remove_tree(site)
            shared.rename(site)

    @contextmanager
    def _emptied(self, context: Context) -> Iterator[Path]:
        """uv starts the environment's Python, which would run its packages' .pth files with no sandbox around them.

        So an empty environment takes its place meanwhile. Yields where the real one is.
        """
        real = self.root.rename(self.root.with_name(f"{self.root.name}.real"))
        try:
            Venv.create(self.root, self.base, context)
            yield real
        finally:
            remove_tree(self.root)
            real.rename(self.root)

    def libraries(self) -> dict[str, Path]:
        """Every shared library that is installed, by file name. torch's and NVIDIA's come first."""
        site = self.site_packages
        found = (Path(top, name) for top, _, names in os.walk(site) for name in fnmatch.filter(names, "lib*.so*"))
        paths = [path.relative_to(site) for path in found]
        return {path.name: path for path in sorted(paths, key=lambda one: (one.parts[0] in {"torch", "nvidia"}, one))}


def run_uv(
    task: str,
    arguments: Sequence[str | Path],
    context: Context,
    indexes: Sequence[str] = (),
    find_links: Sequence[str] = (),
    blameless: bool = False,
) -> None:
    with context.cache.scratch() as scratch:
        config, home = scratch / "uv.toml", scratch / "home"
        home.mkdir()
        config.write_text(_config(indexes, find_links), encoding="utf-8")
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


def _config(indexes: Sequence[str], find_links: Sequence[str]) -> str:
    proxies = {name.lower(): url for name, url in proxy_variables().items() if url}
    settings: dict[str, object] = {
        f"{scheme}-proxy": url
        for scheme in ("http", "https")
        if (url := proxies.get(f"{scheme}_proxy") or proxies.get("all_proxy"))
    }
    settings["no-proxy"] = proxies.get("no_proxy", "").replace(",", " ").split()
    settings["find-links"] = list(find_links)
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()]
    if not indexes:
        lines.append("no-index = true")
    for number, url in enumerate(indexes, start=1):
        lines += ["[[index]]", f"url = {json.dumps(url)}", f"default = {json.dumps(number == len(indexes))}"]
    return "\n".join(lines)
