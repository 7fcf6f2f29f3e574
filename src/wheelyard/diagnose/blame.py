"""Finds the first real error in a program's output, and who is to blame for it."""

import re

from wheelyard.diagnose.explaining import COLOUR, MAX_LINE, explain
from wheelyard.model.errors import NETWORK_CLOSED, CellError, MachineError, ProgramError

BUILD = "the build"  # the task that runs the package's build backend
_NEEDS_NETWORK = (
    "It tried to reach the network, which the sandbox closes. If it needs that, set `network: true` in its recipe or "
    "the matrix, or add --allow-network"
)
# A failure is echoed by every layer above it: ninja, setuptools, pip. These lines say nothing of their own.
_ECHO = re.compile(
    r"Error compiling objects for extension|returned non-zero exit status|failed with exit (code|status)"
    r"|Failed (building wheel|to build(?! `))|Could not build wheels|metadata-generation-failed|legacy-install-failure"
    r"|failed to solve|did not complete successfully|Command errored out|Error building extension"
    r"|subprocess-exited-with-error|ld returned \d+ exit status|^warning|\bwarning( #[\w-]+)?: |Warning: ",
)
_COMPILER = re.compile(
    r"^\S.{0,500}?(:\d+|\(\d+\)): (fatal |catastrophic )?error( #[\w-]+)?: "
    r"|^(nvcc|ptxas|nvlink|cicc|fatbinary)\b.{0,300}?\b(fatal|error)\s*:"
    r"|^\S*(cc1|cc1plus|gcc|g\+\+): (fatal |internal compiler )?error: "
    r"|^ninja: error: |undefined reference to|multiple definition of|^\S*\bld(\.bfd)?: (?!.*: in function)"
)
_CONFIGURING = re.compile(r"^CMake Error|^\S*meson\.build:[\d:]+ ERROR: ")
_RESOLVER = re.compile(r"No solution found|Cannot solve the request")
_EXCEPTION = re.compile(r"^[\w.]*(Error|Exception|Exit)\b(: |$)")
_GENERIC = re.compile(r"^\W{0,4}(error|fatal)\b", re.IGNORECASE)

_NETWORK = re.compile(
    r"Temporary failure in name resolution|Name or service not known|Could not resolve host|dns error"
    r"|Connection (refused|reset|timed out)|Network is unreachable|error sending request|Failed to connect"
    r"|timed out after|operation timed out|certificate verify failed|invalid peer certificate"
    r"|Failed to (download|fetch)|Each download failed|Failed to clone repository"
    r"|HTTP (status|Error)[ a-z(]*(401|403|429|5\d\d)|401 Unauthorized|403 Forbidden|Authentication failed"
    r"|could not read Username|Permission denied \(publickey",
    re.IGNORECASE,
)
# Every index has these. uv says this of one that refuses its password.
_INDEX_REFUSED = re.compile(r" (torch|setuptools|wheel|packaging|numpy) was not found in the package registry")
_FILE_SYSTEM = re.compile(
    r"\(os error \d+\)|Input/output error|Too many open files|the compiler could not be started"
    r"|error while loading shared libraries: libpython"
)
_STOPPED = re.compile(r"ended by signal (9|15|2)$|Cannot allocate memory")
_GPU_TROUBLE = re.compile(
    r"CUDA(?: error:)? out of memory|OutOfMemoryError|_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation"
    r"|busy or unavailable|cudaErrorDevicesUnavailable|fallen off the bus|GPU is lost|GPU requires reset"
    r"|uncorrectable (?:ECC|NVLink) error|system not yet initialized"
    r"|CUDA (?:unknown error|driver initialization failed)"
    r"|no CUDA-capable device is detected|No CUDA GPUs are available|[Dd]river/library version mismatch"
)


def blame(error: ProgramError) -> CellError | MachineError:
    if error.timed_out:
        fix = (
            "If it is only slow, raise the recipe's `timeout`;"
            if error.task == BUILD
            else "The machine may be overloaded;"
        )
        return MachineError(f"{error}. {fix} run again")
    explanation = explain([error.output], read_warnings=False)
    lines = [COLOUR.sub("", line[: 4 * MAX_LINE]).rstrip() for line in error.output.splitlines()]
    cause = explanation.cause
    if cause and cause.id == "wheel-download-failed" and any(map(_COMPILER.search, lines)):
        cause = None  # the build got over that, and went on to compile
    last = next((line.strip()[:MAX_LINE] for line in reversed(lines) if line.strip()), "no output")
    first = own_error(lines) or last
    if error.was_offline and not any(map(_COMPILER.search, lines)) and any(map(_NETWORK.search, lines)):
        return CellError(f"{error.task} failed: {first}. {_NEEDS_NETWORK}", NETWORK_CLOSED)
    if cause and cause.machine:
        return MachineError(f"{error.task} failed: {explanation.line}. {cause.meaning} Fix that, and run again")
    if stopped := next(filter(_STOPPED.search, lines), None):
        return MachineError(f"{error.task} failed: {stopped.strip()[:MAX_LINE]}. The machine may be out of memory")
    if _INDEX_REFUSED.search(first):
        return MachineError(f"{error.task} failed: {first} Check the mirrors and their passwords")
    if _NETWORK.search(first):
        return MachineError(f"{error.task} failed: {first}. Check the network, proxy and mirrors, and run again")
    if error.blameless or _FILE_SYSTEM.search(first):
        return MachineError(f"{error.task} failed: {first}. Fix that, and run again")
    return CellError(f"{error.task} failed: {first}", cause.id if cause else None)


def own_error(lines: list[str]) -> str | None:
    """The compiler's word outranks a traceback, whose last exception is the one that escaped."""
    lines = [line[: 4 * MAX_LINE] for line in lines]
    own = [index for index, line in enumerate(lines) if not _ECHO.search(line)]
    searches = [(_COMPILER, own), (_CONFIGURING, own), (_RESOLVER, own), (_EXCEPTION, own[::-1]), (_GENERIC, own)]
    for pattern, indexes in searches:
        found = next((index for index in indexes if pattern.search(lines[index])), None)
        if found is not None:
            text = lines[found] if pattern is _COMPILER else _with_continuation(lines, found)
            return " ".join(text.split())[:MAX_LINE]
    return None


def _with_continuation(lines: list[str], start: int) -> str:
    """CMake, uv and rattler put the cause on indented lines below the heading."""
    end = start + 1
    while end < min(len(lines), start + 8) and lines[end][:1] in {" ", "└", "├", "│", "╰"}:
        end += 1
    return re.sub("[─│└├╰▶\u00d7]", " ", " ".join(lines[start:end]))


def gpu_trouble_in(output: str) -> str | None:
    """The line that shows a GPU which is busy, full or broken, and so says nothing of the code that ran on it."""
    return next((line.strip()[:MAX_LINE] for line in output.splitlines() if _GPU_TROUBLE.search(line)), None)


def is_machines_fault(error: CellError | ProgramError) -> bool:
    return isinstance(error, ProgramError) and isinstance(blame(error), MachineError)
