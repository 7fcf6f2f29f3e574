"""Creates and fills virtual environments. uv fills them with hard links, so a second torch costs no disk."""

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
_UV_SECONDS = 6 * 3600  # for gigabytes on a slow line
_UV_SETTINGS = {
    "UV_NO_PROGRESS": "1",
    "UV_NO_WRAP": "1",
    "UV_PYTHON_DOWNLOADS": "never",
    "UV_HTTP_TIMEOUT": "300",
    "UV_LOCK_TIMEOUT": "3600",
}


@dataclass(frozen=True)
class LocalWheels:
    """Says where the channel's own wheels are, for requirements that name them."""

    needed: Sequence[Path] = ()  # no other version or build of these projects is allowed
    find_links: Sequence[str] = ()  # folders and pages that are searched beside the indexes


_NO_LOCAL_WHEELS = LocalWheels()


@dataclass(frozen=True)
class Venv:
    root: Path
    base: Path  # the interpreter that it was created from
    linked: Sequence[Path] = ()  # the folders of a user's own environment that it has links into

    @classmethod
    def create(cls, root: Path, interpreter: Path, context: Context) -> "Venv":
        run_uv("making an environment", ["venv", "--quiet", "--python", interpreter, root], context, blameless=True)
        return cls(root, interpreter)

    @property
    def paths(self) -> list[Path]:
        """The folders that the environment's Python needs to read."""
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
        """The folder of links to the libraries that a user's own torch loads from outside site-packages."""
        return self.root / "outside"

    @property
    def outside_libraries(self) -> list[Path]:
        return sorted(self.outside.glob("*"))

    @property
    def library_path(self) -> list[str]:
        """The folders that must be on LD_LIBRARY_PATH for torch to import."""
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
        """Installs each requirement from the first of `indexes` that has a fitting wheel of it. Nothing is built."""
        relative_site = self.site_packages.relative_to(self.root)
        with context.cache.scratch() as scratch, self._emptied(context) as real_root:
            site_packages = real_root / relative_site
            pins = [f"{WheelName.parse(wheel.name).project} @ {wheel.resolve().as_uri()}" for wheel in local.needed]
            arguments: list[str | Path] = ["pip", "install", "--python", self.python, "--prefix", real_root]
            arguments += ["--index-strategy=unsafe-first-match", "--link-mode=hardlink", "--only-binary=:all:"]
            arguments += _file_options(scratch, requirements, [*constraints, *pins], excluded)
            try:
                run_uv(task, arguments, context, indexes, local.find_links)
                damaged = damaged_distributions(site_packages)
            except ProgramError as error:
                damaged = _UNINSTALLABLE.findall(error.output)
                if not damaged:
                    raise
            if damaged:
                run_uv("discarding damaged downloads", ["cache", "clean", *damaged], context, blameless=True)
                for name in damaged:  # uv cannot uninstall by a damaged RECORD
                    for folder in site_packages.glob(f"{name}-*.dist-info"):
                        shutil.rmtree(folder)
                run_uv(task, arguments, context, indexes, local.find_links)

    def require_torch_cuda(self, cuda: str) -> None:
        """Checks the installed torch's CUDA, since a mirror or our table can be wrong about which build a file is."""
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
        """Replaces site-packages with a copy for the length of the block.

        This is for a build that edits installed files, which are otherwise hard links into the cache.
        """

        def copy(source: str, target: str) -> None:
            if with_libraries or ".so" not in Path(source).name:
                shutil.copy2(source, target)
            else:
                os.link(source, target)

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
        """Puts an empty environment in this one's place for the length of the block, and yields where this one is.

        uv starts the environment's Python, which would run its packages' .pth files with no sandbox around them.
        """
        real_root = self.root.rename(self.root.with_name(f"{self.root.name}.real"))
        try:
            Venv.create(self.root, self.base, context)
            yield real_root
        finally:
            remove_tree(self.root)
            real_root.rename(self.root)

    def libraries(self) -> dict[str, Path]:
        """Returns each shared library's path in site-packages, by file name. Of two, torch's or NVIDIA's wins."""
        site = self.site_packages
        found = (Path(top, name) for top, _, names in os.walk(site) for name in fnmatch.filter(names, "lib*.so*"))
        paths = sorted(path.relative_to(site) for path in found)
        preferred = [path for path in paths if path.parts[0] in {"torch", "nvidia"}]
        return {path.name: path for path in [*paths, *preferred]}


def _file_options(
    folder: Path, requirements: Sequence[str], constraints: Sequence[str], excluded: Sequence[str]
) -> list[str]:
    """Returns uv's options for these lists, which go in files so that no credential shows in the list of processes."""

    def write(name: str, lines: Sequence[str]) -> Path:
        file = folder / f"{name}.txt"
        file.write_text("\n".join(lines), encoding="utf-8")
        return file

    options = [f"--requirements={write('requirements', requirements)}"]
    # These two are given as URLs, since uv would split their paths at spaces.
    if constraints:
        options.append(f"--constraints={write('constraints', constraints).as_uri()}")
    if excluded:
        options.append(f"--excludes={write('excludes', excluded).as_uri()}")
    return options


def run_uv(
    task: str,
    arguments: Sequence[str | Path],
    context: Context,
    indexes: Sequence[str] = (),
    find_links: Sequence[str] = (),
    blameless: bool = False,
) -> str:
    with context.cache.scratch() as scratch:
        config, home = scratch / "uv.toml", scratch / "home"
        home.mkdir()
        config.write_text(_uv_config(indexes, find_links), encoding="utf-8")
        paths = {
            "HOME": str(home),
            "NETRC": str(absolute(os.environ.get("NETRC") or "~/.netrc")),
            "UV_CACHE_DIR": str(context.cache.root / "uv"),
        }
        env = inherited("PATH", "TMPDIR", "LANG") | build_network_variables() | paths | _UV_SETTINGS
        return context.run(
            task,
            [find_uv_bin(), "--config-file", config, *arguments],
            env=env,
            timeout=_UV_SECONDS,
            blameless=blameless,
            ends_daemons=True,
        )


def _uv_config(indexes: Sequence[str], find_links: Sequence[str]) -> str:
    proxies = {name.lower(): url for name, url in proxy_variables().items() if url}
    settings: dict[str, object] = {}
    for scheme in ("http", "https"):
        if proxy := proxies.get(f"{scheme}_proxy") or proxies.get("all_proxy"):
            settings[f"{scheme}-proxy"] = proxy
    settings["no-proxy"] = proxies.get("no_proxy", "").replace(",", " ").split()
    settings["find-links"] = list(find_links)
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()]
    if not indexes:
        lines.append("no-index = true")
    for number, url in enumerate(indexes, start=1):
        lines += ["[[index]]", f"url = {json.dumps(url)}", f"default = {json.dumps(number == len(indexes))}"]
    return "\n".join(lines)
