"""A CUDA_HOME with the usual layout, made of links into the toolchain and into torch's NVIDIA wheels."""

from collections.abc import Iterable
from pathlib import Path

from wheelyard.environments.toolchains import Toolchain

# nvcc finds its headers and libraries from the path that it was started by, and `bin/nvcc` is the launcher.
REAL_NVCC = "real/nvcc"
_PROGRAMS = ("bin2c", "crt", "cudafe++", "cuobjdump", "fatbinary", "nvdisasm", "nvlink", "ptxas")


def make_cuda_home(home: Path, toolchain: Toolchain, site_packages: Path) -> None:
    """Where both have a file, the toolchain's wins: its headers are the ones that match nvcc."""
    roots = [toolchain.cuda_target, *sorted(site_packages.glob("nvidia/*/"))]
    _merge(home / "include", (path for root in roots for path in root.glob("include/*")))
    _merge(home / "lib64", (path for root in roots for path in root.glob("lib/*") if path.name != "cmake"))
    for library in sorted((home / "lib64").glob("lib*.so.*")):
        _link(library.with_name(library.name.partition(".so.")[0] + ".so"), library)
    programs = toolchain.prefix / "bin"
    _merge(home / "bin", (programs / name for name in _PROGRAMS if (programs / name).exists()))
    _merge((home / REAL_NVCC).parent, (programs / name for name in ("nvcc", "nvcc.profile", "crt")))
    _link(home / "lib", home / "lib64")
    _link(home / "nvvm", toolchain.prefix / "nvvm")
    # meson insists on this folder, and once it exists nvcc takes it for its top.
    _merge(home / "targets" / toolchain.cuda_target.name, (home / name for name in ("bin", "include", "lib", "nvvm")))


def _merge(folder: Path, paths: Iterable[Path]) -> None:
    folder.mkdir(parents=True)
    for path in paths:
        if path.name not in {"__init__.py", "__pycache__"}:
            _link(folder / path.name, path)


def _link(link: Path, target: Path) -> None:
    if not link.is_symlink():
        link.symlink_to(target)
