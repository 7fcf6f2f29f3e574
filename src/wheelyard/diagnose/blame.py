"""Finds the first real error in a program's output, and who is to blame for it."""

import re

from wheelyard.diagnose.explaining import COLOUR, MAX_LINE, explain
from wheelyard.model.errors import NETWORK_CLOSED, CellError, MachineError, ProgramError

BUILD = "the build"  # the task that runs the package's build backend
_MAX_SEARCHED = 4 * MAX_LINE  # how many characters of a line are searched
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
# Every index has these packages, so uv says this only of an index that refuses its password.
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
    """Turns a program's failure into a CellError if the package is at fault, and a MachineError if not."""
    if error.timed_out:
        if error.task == BUILD:
            return MachineError(f"{error}. If it is only slow, raise the recipe's `timeout`; run again")
        return MachineError(f"{error}. The machine may be overloaded; run again")
    explanation = explain([error.output], read_warnings=False)
    lines = [COLOUR.sub("", line[:_MAX_SEARCHED]).rstrip() for line in error.output.splitlines()]
    cause = explanation.cause
    if cause and cause.id == "wheel-download-failed" and _first_line_with(_COMPILER, lines):
        cause = None  # the build got over that, and went on to compile
    last_line = next((line.strip()[:MAX_LINE] for line in reversed(lines) if line.strip()), "no output")
    error_line = own_error(lines) or last_line
    failed = f"{error.task} failed: {error_line}"
    if error.was_offline and not _first_line_with(_COMPILER, lines) and _first_line_with(_NETWORK, lines):
        return CellError(f"{failed}. {_NEEDS_NETWORK}", NETWORK_CLOSED)
    if cause and cause.machine:
        return MachineError(f"{error.task} failed: {explanation.line}. {cause.meaning} Fix that, and run again")
    if stopped := _first_line_with(_STOPPED, lines):
        return MachineError(f"{error.task} failed: {stopped}. The machine may be out of memory")
    if _INDEX_REFUSED.search(error_line):
        return MachineError(f"{failed} Check the mirrors and their passwords")
    if _NETWORK.search(error_line):
        return MachineError(f"{failed}. Check the network, proxy and mirrors, and run again")
    if error.blameless or _FILE_SYSTEM.search(error_line):
        return MachineError(f"{failed}. Fix that, and run again")
    return CellError(failed, cause.id if cause else None)


def own_error(lines: list[str]) -> str | None:
    """Returns the line that states the original error, and not a later echo of it. A compiler's error comes first."""
    lines = [line[:_MAX_SEARCHED] for line in lines]
    candidates = [index for index, line in enumerate(lines) if not _ECHO.search(line)]
    for pattern in (_COMPILER, _CONFIGURING, _RESOLVER, _EXCEPTION, _GENERIC):
        # The last exception of a traceback is the one that escaped.
        indexes = reversed(candidates) if pattern is _EXCEPTION else candidates
        for index in indexes:
            if pattern.search(lines[index]):
                text = lines[index] if pattern is _COMPILER else _with_continuation(lines, index)
                return " ".join(text.split())[:MAX_LINE]
    return None


def _first_line_with(pattern: re.Pattern[str], lines: list[str]) -> str | None:
    return next((line.strip()[:MAX_LINE] for line in lines if pattern.search(line)), None)


def _with_continuation(lines: list[str], start: int) -> str:
    """Joins a line with the indented lines below it, where CMake, uv and rattler put the cause."""
    end = start + 1
    while end < min(len(lines), start + 8) and lines[end][:1] in {" ", "└", "├", "│", "╰"}:
        end += 1
    return re.sub("[─│└├╰▶\u00d7]", " ", " ".join(lines[start:end]))


def gpu_trouble_in(output: str) -> str | None:
    """Returns the line that shows a busy, full or broken GPU. Such a failure says nothing of the code that ran."""
    return _first_line_with(_GPU_TROUBLE, output.splitlines())


def is_machines_fault(error: CellError | ProgramError) -> bool:
    return isinstance(error, ProgramError) and isinstance(blame(error), MachineError)
