"""The sandbox around every run of a package's code: what it may reach, and how the kernel enforces that."""

import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from wheelyard.environments.conda import conda_programs
from wheelyard.model.errors import MachineError, ProgramError
from wheelyard.model.reports import Notice, Reporter
from wheelyard.model.urls import Mirrors
from wheelyard.system.cache import Cache
from wheelyard.system.network import build_network_variables, certificate_variables, inherited
from wheelyard.system.processes import Context, own_python_variables, run

# Not all of /usr or /etc: images keep applications in /usr/src, and passwords in /etc/pip.conf.
_SYSTEM = {
    "/": "bin sbin lib lib32 lib64 sys",
    "/usr": "bin sbin lib lib32 lib64 libexec share include local/bin local/lib local/lib64 local/include",
    "/etc": "alternatives ld.so.cache ld.so.conf ld.so.conf.d localtime os-release debian_version redhat-release "
    "passwd group nsswitch.conf hosts host.conf resolv.conf gai.conf services protocols mime.types "
    "ssl/certs ssl/cert.pem ssl/openssl.cnf pki/ca-trust pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf "
    "crypto-policies",
}
_GPU_DEVICES = ("nvidia*", "dxg")
_CONFINEMENT = (sys.executable, "-P", "-m", "wheelyard.system.confinement")
_PROBE_SECONDS = 120
# A cluster's directory of users is out of reach, and torch asks for the user's name.
_USER = {"USER": "wheelyard", "LOGNAME": "wheelyard"}


@dataclass(frozen=True)
class _Means:
    bubblewrap: str | None  # None: Landlock


@dataclass(frozen=True)
class Sandbox:
    """What a program may reach, beside the system's own programs and libraries."""

    writable: Sequence[Path]
    readable: Sequence[Path] = ()
    has_gpu: bool = False

    def run(
        self,
        task: str,
        command: Sequence[str | Path],
        context: Context,
        *,
        env: Mapping[str, str],
        cwd: Path,
        watch: Callable[[int], None] | None = None,
        timeout: float | None = None,
    ) -> str:
        """As `Context.run`. The program gets no variable but `env` and, if the network is open, the way out."""
        means = _means_for(context)
        network = context.sandbox.allows_network or not means
        env = {**_USER, **(build_network_variables() if network else {}), **env}
        if not means:
            return context.run(task, command, env=env, cwd=cwd, watch=watch, timeout=timeout, ends_daemons=True)
        with tempfile.NamedTemporaryFile() as request:
            Path(request.name).write_bytes(self._request(means, network, env))
            confined = [*_CONFINEMENT, request.name, *command]
            try:
                return context.run(task, confined, env=_own_variables(), cwd=cwd, watch=watch, timeout=timeout)
            except ProgramError as error:
                if error.status - 128 in set(signal.Signals):  # as bubblewrap and the shell pass a signal on
                    error = ProgramError(task, f"{error.output}\nerror: ended by signal {error.status - 128}")
                error.was_offline = not network
                raise error from None

    def _request(self, means: _Means, network: bool, env: Mapping[str, str]) -> bytes:
        system = [Path(folder, name) for folder, names in _SYSTEM.items() for name in names.split()]
        certificates = map(Path, certificate_variables().values() if network else ())
        devices = (device for pattern in _GPU_DEVICES for device in Path("/dev").glob(pattern))
        request = {
            "bubblewrap": means.bubblewrap,
            "readable": _existing([*system, *certificates, *self.readable]),
            "writable": _existing(self.writable),
            "devices": _existing(devices if self.has_gpu else ()),
            "network": network,
            "env": env,
        }
        return json.dumps(request).encode()


def require_sandbox(context: Context, report: Reporter) -> None:
    """Says before the work starts what this machine's sandbox lacks. Raises MachineError if it must have one."""
    if not context.sandbox.is_on:
        return
    if not (means := _means_for(context)):
        report(Notice(f"{_best_means_for(context)}, so the package's code runs with no sandbox, as it would under pip"))
    elif not means.bubblewrap:
        report(
            Notice(
                "the sandbox uses Landlock, as bubblewrap cannot be used here. A package can still see whether a file "
                "exists, change the mode and times of your files, and read command lines; see docs/security.md"
            )
        )


def is_sandboxed(context: Context) -> bool:
    return _means_for(context) is not None


def _means_for(context: Context) -> _Means | None:
    if not context.sandbox.is_on:
        return None
    if isinstance(means := _best_means_for(context), _Means):
        return means
    if context.sandbox.is_required:
        raise MachineError(
            f"{means}, so a package's code could read your files and credentials. Fix that or, if you trust every "
            "package and its requirements, add --no-sandbox"
        )
    return None


def _best_means_for(context: Context) -> _Means | str:
    return _best_means(context.cache if context.sandbox.may_download else None, context.mirrors)


@cache
def _best_means(downloads: Cache | None, mirrors: Mirrors) -> _Means | str:
    """Or why there is none. The system's bubblewrap goes first, as its policy may allow namespaces to that alone."""
    if (installed := shutil.which("bwrap")) and _works(_Means(installed)):
        return _Means(installed)
    probe = run(_CONFINEMENT, env=_own_variables(), timeout=_PROBE_SECONDS)
    if probe.failed:
        raise ProgramError("trying the sandbox", probe.output, blameless=True)
    working = probe.output.split()
    if "namespaces" in working and downloads:
        with suppress(ProgramError):
            folder = conda_programs("bubblewrap", ["bubblewrap"], Context(downloads, mirrors))
            if _works(means := _Means(str(folder / "bwrap"))):
                return means
    if "landlock" in working and _works(_Means(None)):
        return _Means(None)
    if "namespaces" in working:
        return "this kernel has no Landlock, and no bubblewrap that works is installed or could be downloaded"
    return "this kernel offers neither user namespaces nor Landlock"


def _works(means: _Means) -> bool:
    with tempfile.NamedTemporaryFile() as request:
        Path(request.name).write_bytes(Sandbox(writable=())._request(means, network=False, env={}))
        command = [*_CONFINEMENT, request.name, "/bin/sh", "-c", ":"]
        return not run(command, env=_own_variables(), cwd=Path("/"), timeout=_PROBE_SECONDS).failed


def _own_variables() -> dict[str, str]:
    return inherited("HOME") | own_python_variables()


def _existing(paths: Iterable[Path]) -> list[str]:
    """A path that is granted for a library or a package in it must not bring the whole home folder."""
    home = Path.home().resolve()
    found = dict.fromkeys(path.absolute() for path in paths if os.path.exists(path))  # noqa: PTH110 (pathlib's may raise)
    return [str(path) for path in found if not home.is_relative_to(path.resolve())]
