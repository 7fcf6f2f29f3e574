"""Describes the Python that runs it. Runs there, on 3.8 or later: `python inspection_script.py ANSWER [--no-torch]`."""

from __future__ import annotations

import ctypes
import email
import importlib
import importlib.util
import json
import os
import platform
import site
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from typing import Any


def distributions() -> list[dict[str, Any]]:
    found = []
    for one in metadata.distributions():
        files = [file for file in one.files or [] if ".so" in file.suffixes]
        wheel = email.message_from_string(one.read_text("WHEEL") or "")
        # pip renames what it is replacing, and leaves it so if it is killed.
        is_leftover = Path(getattr(one, "_path", "")).name.startswith("~")
        if one.metadata and one.metadata["Name"] and not is_leftover:
            folder = os.path.realpath(str(one.locate_file("")))
            libraries = [str(Path(folder, file)) for file in files]
            described = {"name": one.metadata["Name"], "version": one.version, "requires": one.requires or []}
            described["folder"] = folder
            described["installer"] = (one.read_text("INSTALLER") or "").strip()
            found.append(
                {**described, "build_tag": wheel["Build"], "cpu_level": wheel["CPU-Level"], "libraries": libraries}
            )
    return found


class _LoadedObject(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))


def loaded_libraries() -> list[str]:
    """By the names that the loader found them under, which /proc/self/maps does not keep."""
    names: list[str] = []

    def visit(loaded: Any, size: int, data: Any) -> int:
        names.append(os.fsdecode(loaded.contents.name or b""))
        return 0

    if sys.platform == "linux":
        callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_LoadedObject), ctypes.c_size_t, ctypes.c_void_p)
        ctypes.CDLL(None).dl_iterate_phdr(callback(visit), None)
    return [str(Path(name).absolute()) for name in names if "/" in name]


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
    facts = {
        "python": f"{sys.version_info[0]}.{sys.version_info[1]}{'t' if is_free_threaded else ''}",
        "system": platform.system(),
        "arch": platform.machine(),
        "glibc": platform.libc_ver()[1] if platform.libc_ver()[0] == "glibc" else None,
        "site_packages": os.path.realpath(sysconfig.get_path("platlib")),
        "user_site": os.path.realpath(site.getusersitepackages()) if site.ENABLE_USER_SITE else None,
        "pip_version": pip_version(),
        "is_ngc": "NVIDIA_PYTORCH_VERSION" in os.environ,
        "distributions": installed,
    }
    spec = importlib.util.find_spec("torch")
    if not (imports_torch and ((spec and spec.origin) or any(one["name"] == "torch" for one in installed))):
        answer.write_text(json.dumps({**facts, "torch": None}))
        return
    # Written first, since a broken torch can take the process with it.
    answer.write_text(json.dumps({**facts, "torch": {"error": "importing it crashes Python"}}))
    answer.write_text(json.dumps({**facts, "torch": torch()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--no-torch" not in sys.argv[2:])
