"""What every step that fetches or runs something needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelyard.model.errors import ProgramError
from wheelyard.model.sources import Mirrors
from wheelyard.system.cache import Cache
from wheelyard.system.logs import Log, redact
from wheelyard.system.processes import run


@dataclass(frozen=True)
class Context:
    cache: Cache
    mirrors: Mirrors
    log: Log | None = None

    def run(
        self,
        task: str,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str],
        cwd: Path | None = None,
        watch: Callable[[int], None] | None = None,
        timeout: float | None = None,
        blameless: bool = False,
    ) -> str:
        """Run a program that must succeed, and return its output. `task` completes "... failed"."""
        finished = run(command, env=env, log=self.log, cwd=cwd, watch=watch, timeout=timeout)
        if finished.failed:
            was_killed = finished.status < 0 and not finished.timed_out
            killed = f"\nerror: ended by signal {-finished.status}" if was_killed else ""
            raise ProgramError(task, redact(finished.output, self.mirrors) + killed, blameless)
        return finished.output
