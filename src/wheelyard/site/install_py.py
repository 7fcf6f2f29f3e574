"""Makes a store's install.py from the modules of `wheelyard install`, so that its logic exists once."""

import json
import pprint
from functools import cache
from importlib import metadata, resources

from wheelyard import __version__
from wheelyard.model.errors import MachineError
from wheelyard.model.platforms_file import read_table

_FIRST_MODULES = ("main.py", "pipeline.py")  # where a reader of the script should start
_START = """\
#!/usr/bin/env python3
# Installs the wheels that fit this Python's torch, and proves that they import. It never compiles or replaces torch.
#
#     python install.py flash-attn
#
# Made by wheelyard {version}, under the MIT licence. The first two modules below outline all that it does.
# The rest of our code follows, and then an unchanged copy of PyPI's `packaging`, which is over half of this file. The
# last lines unpack all that into a temporary folder, and run it.
import os
import sys
import tempfile

if sys.version_info < (3, 8):
    sys.exit("error: install.py needs Python 3.8 or later")

STORE = {url!r}  # where the wheels are, unless --index says otherwise
FILES = {{}}
"""
_END = """
beside = os.path.dirname(os.path.abspath(globals().get("__file__", "")))
if os.path.isfile(globals().get("__file__", "")) and os.path.isfile(os.path.join(beside, "assets", "picker.json")):
    STORE = beside  # this file is in a store's own folder

with tempfile.TemporaryDirectory() as folder:
    for name, text in FILES.items():
        os.makedirs(os.path.dirname(os.path.join(folder, name)), exist_ok=True)
        with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
            file.write(text)
    sys.path.insert(0, folder)
    for name in list(sys.modules):  # a .pth file may have imported the environment's own
        if name.partition(".")[0] in ("packaging", "wheelyard"):
            del sys.modules[name]
    from wheelyard.installer.main import main

    sys.exit(main(STORE))
"""


def install_script(store_url: str | None) -> bytes:
    return (_START.format(version=__version__, url=store_url) + _entries() + _END).encode("ascii", "backslashreplace")


@cache
def _entries() -> str:
    files = {
        **_modules_in("installer"),
        **_modules_in("model"),
        "wheelyard/__init__.py": f"__version__ = {__version__!r}",
    }
    table = pprint.pformat(read_table(), width=120, sort_dicts=False)
    files["wheelyard/model/platforms_file.py"] = f"def read_table():\n    return {table}\n"
    # hatch_build.py ships a copy of `packaging`, as the release that wheelyard itself uses may not run on Python 3.8.
    packaging_files = metadata.distribution("wheelyard").read_text("extra_metadata/packaging.json")
    if not packaging_files:
        raise MachineError("this wheelyard lacks the files that install.py is made from; install it again")
    files |= json.loads(packaging_files)
    return "".join(f"\nFILES[{name!r}] = {_literal(text)}\n" for name, text in files.items())


def _modules_in(package: str) -> dict[str, str]:
    modules = {
        file.name: file for file in resources.files(f"wheelyard.{package}").iterdir() if file.name.endswith(".py")
    }
    names = dict.fromkeys([*_FIRST_MODULES, *sorted(modules)])
    return {f"wheelyard/{package}/{name}": modules[name].read_text("utf-8") for name in names if name in modules}


def _literal(text: str) -> str:
    """Returns text as a string literal that keeps its line breaks, so that people can read the script first."""
    escaped = text.replace("\\", "\\\\").replace("'''", r"\'\'\'")
    return f"'''\\\n{escaped.rstrip()}\n'''"
