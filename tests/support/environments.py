"""Small environments with a stand-in for torch."""

import os
import sys
from pathlib import Path

from uv import find_uv_bin

from support.commands import run, write_files
from support.wheels import write_wheel

PYTHON = f"3.{sys.version_info.minor}"
# It asks for a driver as Triton 3.2 does.
TRITON = {
    "triton/__init__.py": """
from types import SimpleNamespace as _N
_active = []
runtime, testing = _N(driver=_N(set_active=_active.append)), _N(do_bench=None)
def autotune():
    if not _active:
        raise RuntimeError("0 active drivers ([]). There should only be one.")
    _active[0].get_benchmarker()
"""
}


def torch_wheel(version, cuda, *, shown=None, hip=None, abi=True, code="", requires=(), folder="torches", binary=""):
    """`shown` is torch.__version__, which on PyPI has a label that the distribution lacks. `binary` decides its id."""
    module = f"""from types import SimpleNamespace as _N
from . import version
__version__, _C, ops = {shown or version!r}, _N(_GLIBCXX_USE_CXX11_ABI={abi}), _N(loaded_libraries=[])
{code}"""
    files = {"torch/__init__.py": module, "torch/version.py": f"cuda = {cuda!r}\nhip = {hip!r}"}
    files |= {"torch/lib/libtorch_cpu.so": binary, "torch/include/torch.h": ""}
    return write_wheel(folder, f"torch-{version}-py3-none-any.whl", files, requires=requires)


def make_environment(root, *wheels, pip=False, python=sys.executable, options=()):
    """`pip` is True for the newest, or the folder of another."""
    run(find_uv_bin(), "venv", "--python", python, *options, root).ok()
    if wheels:
        run(find_uv_bin(), "pip", "install", "--python", root, "--no-deps", "--no-cache", "--no-index", *wheels).ok()
    if pip:
        import pip as own_pip

        (site_packages_of(root) / "pip").symlink_to(Path(own_pip.__file__).parent if pip is True else pip)
        script = Path(root, "bin/pip").absolute()
        script.write_text(f'#!/bin/sh\nexec "{script.with_name("python")}" -m pip "$@"')
        script.chmod(0o755)
    return Path(root).absolute()


def site_packages_of(root):
    return next(Path(root).absolute().glob("lib/*/site-packages"))


def versions_in(root):
    return sorted(path.stem for path in Path(root).glob("lib/*/site-packages/*.dist-info"))


def main_index_variables(url):
    return {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": url,
        "PIP_EXTRA_INDEX_URL": "",
        "PIP_FIND_LINKS": "",
        "PIP_NO_CACHE_DIR": "1",
        "UV_DEFAULT_INDEX": url,
        "UV_NO_CACHE": "1",
    }


def fake_gpu(monkeypatch, folder, line):
    write_files(folder, {"nvidia-smi": f"#!/bin/sh\necho '{line}'"}).joinpath("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path(folder).absolute()), prepend=":")
