"""Runs a program under bubblewrap or Landlock. environments/sandbox.py decides what it may reach.

Usage: `python -m wheelyard.system.confinement REQUEST COMMAND...`
With no arguments, it prints the mechanisms that this kernel supports.
"""

import ctypes
import errno
import json
import os
import platform
import socket
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypedDict

import landlockpy
import seccompy
from landlockpy import AccessFS, AccessNet, Scope
from seccompy import ArgCmp, CmpOp


class Confinement(TypedDict):
    bubblewrap: str | None  # the program's path, or None to use Landlock
    readable: list[str]
    writable: list[str]
    devices: list[str]
    network: bool
    env: dict[str, str]


_LIBC = ctypes.CDLL(None, use_errno=True)
_NEW_NAMESPACES = 0x10000000 | 0x20000 | 0x40000000  # CLONE_NEWUSER, CLONE_NEWNS and CLONE_NEWNET
_MS_PRIVATE_TREE = 0x40000 | 0x4000
_CAPABILITY_VERSION = 0x20080522
_DAC_OVERRIDE = 1 << 1
_X32 = 0x40000000  # on x86-64, each call has a second number
# The kernel ignores all other bits of an int argument, and of a socket's type.
_INT_MASK = 0xFFFFFFFF
_SOCKET_TYPE_MASK = 0xF

_READ = AccessFS.EXECUTE | AccessFS.READ_FILE | AccessFS.READ_DIR
_WRITE = AccessFS(sum(AccessFS)) & ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)
_ON_A_FILE = AccessFS.EXECUTE | AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
_PLAIN_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


class _Filter:
    """A seccomp filter that makes some calls fail, and allows the rest."""

    def __init__(self) -> None:
        self._filter = seccompy.Filter()

    def fail(self, call: str, error: int, *conditions: ArgCmp) -> None:
        with suppress(ValueError):  # aarch64 lacks the oldest calls
            self._filter.errno(call, error, args=conditions)
            if platform.machine() == "x86_64":
                self._filter.errno(seccompy.syscalls.syscall_nr(call) | _X32, errno.ENOSYS)

    def allow(self, call: str, *conditions: ArgCmp) -> None:
        self._filter.allow(call, args=conditions)

    def load(self) -> None:
        self._filter.load()


def _argument_is(index: int, mask: int, value: int) -> ArgCmp:
    return ArgCmp(index, CmpOp.MASKED_EQ, value, mask)


def _common_filter() -> _Filter:
    """Blocks what neither namespaces nor Landlock cover: the user's key ring, and a VM's socket to its host."""
    calls = _Filter()
    for call in ("keyctl", "add_key", "request_key", "io_uring_setup"):  # io_uring can open sockets unseen
        calls.fail(call, errno.ENOSYS)
    calls.fail("socket", errno.EAFNOSUPPORT, _argument_is(0, _INT_MASK, socket.AF_VSOCK))
    return calls


def _become_bubblewrap(program: str, request: Confinement, command: Sequence[str]) -> NoReturn:
    options = ["--unshare-ipc", "--unshare-pid", "--unshare-uts", "--unshare-cgroup-try", "--die-with-parent"]
    options += ["--cap-drop", "ALL", "--as-pid-1"]
    if not request["network"]:
        options.append("--unshare-net")
    options += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", *_mounts(request)]
    options += ["--chdir", str(Path.cwd())]
    for name, value in request["env"].items():
        options += ["--setenv", name, value]
    file = os.memfd_create("options", 0)  # the variables must not show in the list of processes
    os.write(file, b"".join(os.fsencode(word) + b"\0" for word in options))
    os.lseek(file, 0, os.SEEK_SET)
    _common_filter().load()
    # bubblewrap's own first process is never waited for, so the CPU time of the build would go uncounted.
    os.execve(program, [program, "--args", str(file), "/bin/sh", "-c", '"$@"; exit $?', "sh", *command], {})


def _mounts(request: Confinement) -> Iterator[str]:
    """Yields bubblewrap's options to mount each path where it really is, and to recreate the links that lead there."""
    groups = {"--ro-bind": request["readable"], "--bind": request["writable"], "--dev-bind": request["devices"]}
    places = sorted((Path(path).resolve(), option) for option, paths in groups.items() for path in paths)
    # The folders on the way to a mount in /tmp would seem to be writable.
    in_tmp = {path.parents[-3] for path, _ in places if path.is_relative_to("/tmp") and len(path.parents) > 2}
    in_tmp -= {path for path, _ in places}
    for folder in in_tmp:
        yield from ("--tmpfs", str(folder))
    mounted: dict[Path, str] = {}
    for path, option in places:
        if not any(mounted.get(place) == option for place in (path, *path.parents)):
            mounted[path] = option
            yield from (option, str(path), str(path))
    for link in sorted({link for paths in groups.values() for path in paths for link in _links_to(Path(path))}):
        if mounted.keys().isdisjoint(link.parents):
            yield from ("--symlink", str(link.readlink()), str(link))
    for folder in (*in_tmp, Path("/")):
        yield from ("--remount-ro", str(folder))


def _links_to(path: Path) -> Iterator[Path]:
    for step in (path, *path.parents):
        if step.is_symlink():
            link = step.parent.resolve() / step.name
            yield link
            yield from _links_to(link.parent / link.readlink())


def _enter_landlock(request: Confinement) -> None:
    with landlockpy.Ruleset(handled_net=AccessNet.NONE, scoped=Scope.ABSTRACT_UNIX_SOCKET | Scope.SIGNAL) as rules:

        def allow(paths: Iterable[str], access: AccessFS) -> None:
            for path in map(Path, paths):
                if path.exists():
                    rules.allow_path(path, access if path.is_dir() else access & _ON_A_FILE)

        allow(["/proc", *request["readable"]], _READ)
        allow([*request["writable"], *request["devices"], *_PLAIN_DEVICES], _WRITE)
        if request["devices"]:
            allow(["/proc/self"], _WRITE)  # the driver names its threads there
        allow(["/dev/shm"], _WRITE & ~AccessFS.READ_DIR)  # for Python's multiprocessing
        calls = _filter_beside_landlock(rules.handled_fs, request["network"])
        rules.restrict()
    _drop_capabilities()
    calls.load()


def _filter_beside_landlock(handled: AccessFS, network: bool) -> _Filter:
    """Blocks the calls that this kernel's Landlock cannot restrict."""
    calls = _common_filter()
    is_unix = _argument_is(0, _INT_MASK, socket.AF_UNIX)
    if AccessFS.RESOLVE_UNIX not in handled:  # Docker and ssh-agent listen on such sockets
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            calls.fail("socket", errno.EACCES, is_unix, _argument_is(1, _SOCKET_TYPE_MASK, kind))
            calls.fail("socketpair", errno.EACCES, _argument_is(1, _SOCKET_TYPE_MASK, kind))
        if network:
            calls.fail("socket", errno.EACCES, is_unix)
        else:
            calls.fail("connect", errno.ECONNREFUSED)
    if not network:
        calls.allow("socket", is_unix)
        calls.fail("socket", errno.ENETUNREACH)
    if AccessFS.TRUNCATE not in handled:
        calls.fail("truncate", errno.EACCES)
        calls.fail("openat2", errno.ENOSYS)
        for call, flags_index in (("open", 1), ("openat", 2)):
            for mode in (os.O_RDONLY, os.O_ACCMODE):
                calls.fail(call, errno.EACCES, _argument_is(flags_index, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC))
    for call, mode_index in (("chmod", 1), ("fchmod", 1), ("fchmodat", 2), ("fchmodat2", 2)):
        calls.fail(call, errno.EPERM, _argument_is(mode_index, stat.S_ISUID, stat.S_ISUID))
    calls.fail("setsid", 0)  # it seems to succeed, and the process stays in the session that we end
    return calls


def _drop_capabilities() -> None:
    """Drops all but CAP_DAC_OVERRIDE, so that root can still read another user's environment where the rules allow."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    sets = (ctypes.c_uint32 * 6)()
    _LIBC.capget(header, sets)
    kept = sets[0] & _DAC_OVERRIDE
    if _LIBC.capset(header, (ctypes.c_uint32 * 6)(kept, kept)):
        raise OSError(ctypes.get_errno(), "cannot drop root's privileges")


def _working_mechanisms() -> Iterator[str]:
    with suppress(OSError):
        if landlockpy.supported() and seccompy.supported():
            yield "landlock"
    # Ubuntu 24.04 lets a user make a namespace, but not mount anything in it.
    if _LIBC.unshare(_NEW_NAMESPACES) == 0 and _LIBC.mount(None, b"/", None, _MS_PRIVATE_TREE, None) == 0:
        yield "namespaces"


def main(request_file: str, *command: str) -> NoReturn:
    request: Confinement = json.loads(Path(request_file).read_bytes())
    if request["bubblewrap"]:
        _become_bubblewrap(request["bubblewrap"], request, command)
    _enter_landlock(request)
    os.execve(command[0], command, request["env"])


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(*sys.argv[1:])
    print(*_working_mechanisms())
