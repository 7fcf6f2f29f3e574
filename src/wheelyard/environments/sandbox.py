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
class _Mechanism:
    bubblewrap: str | None  # the program's path, or None for Landlock


@dataclass(frozen=True)
class Sandbox:
    """Lists what a program may reach, besides the system's own programs and libraries."""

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
        """Runs a program in the sandbox, as `Context.run` does outside it.

        The program inherits no variables, except the proxy and certificate settings if the network is open.
        """
        mechanism = _mechanism_for(context)
        has_network = context.sandbox.allows_network or not mechanism
        network_variables = build_network_variables() if has_network else {}
        env = {**_USER, **network_variables, **env}
        if not mechanism:
            return context.run(task, command, env=env, cwd=cwd, watch=watch, timeout=timeout, ends_daemons=True)
        with tempfile.NamedTemporaryFile() as request:
            Path(request.name).write_bytes(self._request(mechanism, has_network, env))
            confined = [*_CONFINEMENT, request.name, *command]
            try:
                return context.run(task, confined, env=_own_variables(), cwd=cwd, watch=watch, timeout=timeout)
            except ProgramError as error:
                signal_number = error.status - 128  # as bubblewrap and the shell pass a signal on
                if signal_number in set(signal.Signals):
                    error = ProgramError(task, f"{error.output}\nerror: ended by signal {signal_number}")
                error.was_offline = not has_network
                raise error from None

    def _request(self, mechanism: _Mechanism, has_network: bool, env: Mapping[str, str]) -> bytes:
        system_paths = [Path(folder, name) for folder, names in _SYSTEM.items() for name in names.split()]
        if has_network:
            system_paths += map(Path, certificate_variables().values())
        gpu_devices = (device for pattern in _GPU_DEVICES for device in Path("/dev").glob(pattern))
        request = {
            "bubblewrap": mechanism.bubblewrap,
            "readable": _grantable([*system_paths, *self.readable]),
            "writable": _grantable(self.writable),
            "devices": _grantable(gpu_devices) if self.has_gpu else [],
            "network": has_network,
            "env": env,
        }
        return json.dumps(request).encode()


def require_sandbox(context: Context, report: Reporter) -> None:
    """Reports what this machine's sandbox lacks. Raises MachineError if a sandbox is required and there is none."""
    if not context.sandbox.is_on:
        return
    mechanism = _mechanism_for(context)
    if not mechanism:
        reason = _best_mechanism_for(context)
        report(Notice(f"{reason}, so the package's code runs with no sandbox, as it would under pip"))
    elif not mechanism.bubblewrap:
        report(
            Notice(
                "the sandbox uses Landlock, as bubblewrap cannot be used here. A package can still see whether a file "
                "exists, change the mode and times of your files, and read command lines; see docs/security.md"
            )
        )


def is_sandboxed(context: Context) -> bool:
    return _mechanism_for(context) is not None


def _mechanism_for(context: Context) -> _Mechanism | None:
    if not context.sandbox.is_on:
        return None
    best = _best_mechanism_for(context)
    if isinstance(best, _Mechanism):
        return best
    if context.sandbox.is_required:
        raise MachineError(
            f"{best}, so a package's code could read your files and credentials. Fix that or, if you trust every "
            "package and its requirements, add --no-sandbox"
        )
    return None


def _best_mechanism_for(context: Context) -> _Mechanism | str:
    return _best_mechanism(context.cache if context.sandbox.may_download else None, context.mirrors)


@cache
def _best_mechanism(downloads: Cache | None, mirrors: Mirrors) -> _Mechanism | str:
    """Returns the strongest mechanism that works on this machine, or the reason why none does."""
    # The system's own bubblewrap goes first, as its security policy may allow namespaces to that program alone.
    installed = shutil.which("bwrap")
    if installed and _works(_Mechanism(installed)):
        return _Mechanism(installed)
    probe = run(_CONFINEMENT, env=_own_variables(), timeout=_PROBE_SECONDS)
    if probe.failed:
        raise ProgramError("trying the sandbox", probe.output, blameless=True)
    kernel_features = probe.output.split()
    if "namespaces" in kernel_features and downloads:
        with suppress(ProgramError):
            folder = conda_programs("bubblewrap", ["bubblewrap"], Context(downloads, mirrors))
            downloaded = _Mechanism(str(folder / "bwrap"))
            if _works(downloaded):
                return downloaded
    if "landlock" in kernel_features and _works(_Mechanism(None)):
        return _Mechanism(None)
    if "namespaces" in kernel_features:
        return "this kernel has no Landlock, and no bubblewrap that works is installed or could be downloaded"
    return "this kernel offers neither user namespaces nor Landlock"


def _works(mechanism: _Mechanism) -> bool:
    with tempfile.NamedTemporaryFile() as request:
        Path(request.name).write_bytes(Sandbox(writable=())._request(mechanism, has_network=False, env={}))
        command = [*_CONFINEMENT, request.name, "/bin/sh", "-c", ":"]
        return not run(command, env=_own_variables(), cwd=Path("/"), timeout=_PROBE_SECONDS).failed


def _own_variables() -> dict[str, str]:
    return inherited("HOME") | own_python_variables()


def _grantable(paths: Iterable[Path]) -> list[str]:
    """Returns the paths that exist, less any that would expose the whole home folder for the sake of one library."""
    home = Path.home().resolve()
    existing = dict.fromkeys(path.absolute() for path in paths if os.path.exists(path))  # noqa: PTH110 (pathlib's may raise)
    return [str(path) for path in existing if not home.is_relative_to(path.resolve())]
