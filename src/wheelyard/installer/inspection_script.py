"""Describes the Python that runs it, which may be 3.8 or later: `python inspection_script.py ANSWER [--no-torch]`."""

from __future__ import annotations

import contextlib
import ctypes
import email
import gc
import importlib
import importlib.util
import json
import os
import platform
import re
import site
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from typing import Any


def distributions() -> list[dict[str, Any]]:
    described = []
    for distribution in metadata.distributions():
        libraries = [file for file in distribution.files or [] if ".so" in file.suffixes]
        for ledger in (file for file in distribution.files or [] if file.match("__editable___*_finder.json")):
            with contextlib.suppress(OSError, ValueError):  # what `install -e` has copied into the source
                libraries += [name for name in json.loads(ledger.read_binary()) if ".so" in Path(name).suffixes]
        wheel = email.message_from_string(distribution.read_text("WHEEL") or "")
        # pip renames what it is replacing, and leaves it so if it is killed.
        is_leftover = Path(getattr(distribution, "_path", "")).name.startswith("~")
        if distribution.metadata and distribution.metadata["Name"] and not is_leftover:
            folder = os.path.realpath(str(distribution.locate_file("")))
            described.append(
                {
                    "name": distribution.metadata["Name"],
                    "version": distribution.version,
                    "requires": distribution.requires or [],
                    "folder": folder,
                    "installer": (distribution.read_text("INSTALLER") or "").strip(),
                    "build_tag": wheel["Build"],
                    "cpu_level": wheel["CPU-Level"],
                    "libraries": [str(Path(folder, file)) for file in libraries],
                }
            )
    return described


class _LoadedObject(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))


def loaded_libraries() -> list[str]:
    """Returns the loaded libraries by the names that the loader found them under, which /proc/self/maps loses."""
    names: list[str] = []

    def visit(loaded: Any, size: int, data: Any) -> int:
        names.append(os.fsdecode(loaded.contents.name or b""))
        return 0

    if sys.platform == "linux":
        callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_LoadedObject), ctypes.c_size_t, ctypes.c_void_p)
        ctypes.CDLL(None).dl_iterate_phdr(callback(visit), None)
    return [str(Path(name).absolute()) for name in names if "/" in name]


def driver() -> dict[str, Any] | None:
    """Asks the libcuda that this Python loads for its version and its GPUs. Returns None unless that works."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    count, device, major, minor = (ctypes.c_int() for _ in range(4))
    if library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
        return None
    gpus = []
    for index in range(count.value):
        name = ctypes.create_string_buffer(256)
        library.cuDeviceGet(ctypes.byref(device), index)
        library.cuDeviceGetName(name, len(name), device)
        library.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
        gpus.append([name.value.decode(errors="replace"), f"{major.value}.{minor.value}"])
    files = " ".join(map(os.path.realpath, loaded_libraries()))
    version = re.search(r"/libcuda\.so\.(\d{3,}(\.\d+)+)", files)  # WSL's file has none
    return {"gpus": gpus, "version": version[1] if version else None}


def pip_version() -> str | None:
    try:
        return str(importlib.import_module("pip").__version__)
    except (ImportError, AttributeError):
        return None


def torch() -> dict[str, Any]:
    try:
        module = importlib.import_module("torch")
        abi = bool(module._C._GLIBCXX_USE_CXX11_ABI)
        return {
            "version": str(module.__version__),
            "cuda": module.version.cuda,
            "rocm": module.version.hip,
            "cxx11_abi": abi,
            "folder": str(Path(str(module.__file__)).parent.parent.resolve()),
            "loaded_libraries": loaded_libraries(),
        }
    except BaseException as error:
        return {"error": f"{type(error).__name__}: {error}"}


def main(answer: Path, imports_torch: bool) -> None:
    del sys.path[0]  # this file's folder
    installed = distributions()
    is_free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
    libc, libc_version = platform.libc_ver()
    facts = {
        "python": f"{sys.version_info[0]}.{sys.version_info[1]}{'t' if is_free_threaded else ''}",
        "system": platform.system(),
        "arch": platform.machine(),
        "glibc": libc_version if libc == "glibc" else None,
        "site_packages": os.path.realpath(sysconfig.get_path("platlib")),
        "user_site": os.path.realpath(site.getusersitepackages()) if site.ENABLE_USER_SITE else None,
        "pip_version": pip_version(),
        "is_ngc": "NVIDIA_PYTORCH_VERSION" in os.environ,
        "distributions": installed,
        "driver": driver(),
    }
    spec = importlib.util.find_spec("torch")
    has_torch = (spec and spec.origin) or any(distribution["name"] == "torch" for distribution in installed)
    if not (imports_torch and has_torch):
        answer.write_text(json.dumps({**facts, "torch": None}))
        return
    # Written first, since a broken torch can take the process with it.
    answer.write_text(json.dumps({**facts, "torch": {"error": "importing it crashes Python"}}))
    answer.write_text(json.dumps({**facts, "torch": torch()}))


if __name__ == "__main__":
    # Collecting garbage and unloading torch would be a third of the time.
    gc.disable()
    main(Path(sys.argv[1]), "--no-torch" not in sys.argv[2:])
    os._exit(0)
