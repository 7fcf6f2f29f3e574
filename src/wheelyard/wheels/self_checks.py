"""Adds to a wheel the check that it runs when it is imported. self_check_script.py is that check."""

import codecs
import io
import re
import tokenize
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from wheelyard.model.cells import Cell
from wheelyard.model.cpus import describe_cpu_level, flags_of
from wheelyard.model.usage import Usage
from wheelyard.model.wheel_names import WheelIdentity
from wheelyard.wheels import self_check_script
from wheelyard.wheels.archive import Binary, Wheel, installed_path

_MODULE = "_wheelyard_check"
_IMPORT = f"from . import {_MODULE}  # added by wheelyard\n".encode()
_NAMESPACE = re.compile(rb"\b(extend_path|declare_namespace)\(")
_NOT_CODE = {tokenize.ENCODING, tokenize.COMMENT, tokenize.NL}


def self_check_members(
    wheel: Wheel, binaries: Sequence[Binary], cell: Cell, identity: WheelIdentity, usage: Usage, torch: Path | None
) -> dict[str, bytes]:
    """Returns the members to add or replace, by name. `torch` is the folder of the torch that it was built against.

    Only the packages that users import get the check, and only if their __init__.py is this wheel's alone.
    """
    module = _module_for(cell, identity, usage, torch)
    packages = {name.partition(".")[0] for name in usage.imports or wheel.default_imports(binaries)}
    members = {}
    for info in wheel.members:
        path = installed_path(info.filename)
        if module and path and path.name == "__init__.py" and str(path.parent) in packages:
            source = wheel.read_text_member(info.filename)
            if not _NAMESPACE.search(source):
                members[info.filename] = source if _IMPORT in source else with_import(source)
                members[str(PurePosixPath(info.filename).with_name(f"{_MODULE}.py"))] = module
    return members


def usage_of(wheel: Wheel, usage: Usage) -> Usage:
    """Returns the usage without the step of importing torch, if the wheel's check takes that step itself."""
    paths = (installed_path(info.filename) for info in wheel.members)
    checked = {str(path.parent) for path in paths if path and is_self_check(path)}
    imports_torch = checked and checked >= {name.partition(".")[0] for name in usage.imports[:1]}
    return replace(usage, import_torch_first=False) if imports_torch else usage


def is_self_check(path: PurePosixPath) -> bool:
    return path.name == f"{_MODULE}.py"


def without_import(source: bytes) -> bytes:
    return source.replace(_IMPORT, b"", 1)


def _module_for(cell: Cell, identity: WheelIdentity, usage: Usage, torch_folder: Path | None) -> bytes | None:
    torch = cpu = None
    channel = cell.channel
    if channel.runtime.has_torch:
        binaries = None
        if torch_folder and not channel.runtime.is_known_by_version:
            binaries = self_check_script.fingerprint(torch_folder)
        torch = {"minor": channel.torch, "or_later": identity.is_stable_abi, "cuda": channel.cuda, "binaries": binaries}
    if usage.cpu_level:
        cpu = {"level": describe_cpu_level(usage.cpu_level), "flags": flags_of(usage.cpu_level)}
    if not (torch or cpu):
        return None
    requirement = f"{identity.distribution}=={cell.version}"
    call = f"\n\ncheck(\n    {requirement!r},\n    torch={torch!r},\n    cpu={cpu!r},\n)\n"
    return Path(self_check_script.__file__).read_bytes() + call.encode()


def with_import(source: bytes) -> bytes:
    """Returns a module with our import before its first statement, but after its docstring and `__future__` imports."""
    bom = codecs.BOM_UTF8 if source.startswith(codecs.BOM_UTF8) else b""
    lines = io.BytesIO(source.removeprefix(bom)).readlines()
    count = _lines_before_code(source) if lines else 0
    head = b"".join(lines[:count])
    if head and not head.endswith(b"\n"):
        head += b"\n"
    return bom + head + _IMPORT + b"".join(lines[count:])


def _lines_before_code(source: bytes) -> int:
    """Reads tokens, and only the first few, because the module may use syntax that is newer than our own Python's."""
    statement: list[tokenize.TokenInfo] = []
    is_first = True
    with suppress(SyntaxError, UnicodeDecodeError, tokenize.TokenError):  # the import check will report it
        for token in tokenize.tokenize(io.BytesIO(source).readline):
            if token.type == tokenize.NEWLINE:
                is_first = is_first and not statement
                statement = []
            elif token.type == tokenize.ENDMARKER:
                return token.start[0]
            elif token.type not in _NOT_CODE:
                statement.append(token)
                words = [token.string for token in statement[:2]]
                is_docstring = is_first and statement[0].type == tokenize.STRING
                if not is_docstring and words != ["from", "__future__"][: len(words)]:
                    return statement[0].start[0] - 1
    return 0
