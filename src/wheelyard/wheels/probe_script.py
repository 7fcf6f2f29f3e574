"""Imports an installed wheel as a user would, on a machine made to look as if it had no CUDA of its own.

Runs in the environment under test, on Python 3.8 or later: `python -I probe_script.py REQUEST ANSWER`.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

_SYSTEM_CUDA = re.compile(r"/(usr/local|usr/lib|opt)/(nvidia/)?cuda")


class _SymbolInfo(ctypes.Structure):
    """The Dl_info that dladdr fills in."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_void_p),
        ("address", ctypes.c_void_p),
    )


def loaded_files() -> set[str]:
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    return {line[line.index("/") :] for line in lines if "/" in line}


def hide_system_cuda(nvidia_library: re.Pattern[str], own_libraries: set[str]) -> None:
    """Hides the machine's CUDA from packages, which search its usual folders before NVIDIA's wheels.

    What the dynamic loader finds by its own search is judged afterwards.
    """

    def is_ours(library: str) -> bool:
        if "/" in library:
            return os.path.realpath(library) in own_libraries
        folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        candidates = [str(Path(folder, library)) for folder in folders if folder and Path(folder, library).exists()]
        return any(is_ours(path) for path in [*candidates, *loaded_files()] if Path(path).name == library)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in {"os.scandir", "os.listdir"} and isinstance(arguments[0], (str, os.PathLike)):
            path = os.fsdecode(arguments[0])
            if _SYSTEM_CUDA.match(path) and not path.startswith((sys.prefix, sys.base_prefix)):
                raise FileNotFoundError(2, "No such file or directory", path)
        elif event == "ctypes.dlopen" and isinstance(arguments[0], (str, os.PathLike)):
            path = os.fsdecode(arguments[0])
            if nvidia_library.match(Path(path).name) and not is_ours(path):
                raise OSError(f"{path}: cannot open shared object file: no declared requirement supplies it")

    sys.addaudithook(hook)


def import_extension(module: str, path: str) -> None:
    """Imports a module unless its file is loaded. Under a second name, pybind11 would register its types twice."""
    files = [getattr(loaded, "__dict__", {}).get("__file__") for loaded in list(sys.modules.values())]
    torch_libraries = sys.modules["torch"].ops.loaded_libraries if "torch" in sys.modules else []
    if path not in {os.path.realpath(file) for file in [*files, *torch_libraries] if isinstance(file, str)}:
        importlib.import_module(module)


def suppliers(path: str, symbols: list[str]) -> dict[str, str | None]:
    """Returns the file in which the library finds each symbol, looking first in the libraries that it names."""
    process, library = ctypes.CDLL(None), ctypes.CDLL(path)
    process.dlsym.restype = ctypes.c_void_p
    found: dict[str, str | None] = {}
    for symbol in symbols:
        name = symbol.encode()
        address = process.dlsym(ctypes.c_void_p(library._handle), name) or process.dlsym(None, name)
        info = _SymbolInfo()
        if not address:
            found[symbol] = None
        elif process.dladdr(ctypes.c_void_p(address), ctypes.byref(info)):  # it finds no thread-local variable
            found[symbol] = os.fsdecode(info.file)
    return found


def main(request_file: str, answer_file: str) -> None:
    request = json.loads(Path(request_file).read_bytes())
    hide_system_cuda(re.compile(request["nvidia_library"]), set(request["own_libraries"]))
    exec(request["prelude"], {})
    for module in request["imports"]:
        importlib.import_module(module)
    for binary in request["binaries"]:
        if binary["load"] and binary["module"]:
            import_extension(binary["module"], binary["path"])
        elif binary["load"]:
            ctypes.CDLL(binary["path"])
    loaded = loaded_files()
    checked = [binary for binary in request["binaries"] if binary["path"] in loaded]
    by_binary = {binary["path"]: suppliers(binary["path"], binary["symbols"]) for binary in checked}
    Path(answer_file).write_text(json.dumps({"loaded": sorted(loaded), "suppliers": by_binary}))


if __name__ == "__main__":
    main(*sys.argv[1:])
