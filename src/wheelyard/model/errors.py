"""Every error that wheelyard raises on purpose. A message gives the cause, then the fix."""

from __future__ import annotations

NETWORK_CLOSED = "network-closed"  # the cause of a CellError when a build needed the network and had none


class WheelyardError(Exception):
    """The work failed."""

    exit_status = 1

    def __init__(self, problem: str, fix: str = "") -> None:
        """Keeps `problem` and `fix` as separate fields, for callers that show them separately."""
        super().__init__(f"{problem}; {fix}" if fix else problem)
        self.problem = problem
        self.fix = fix


class InputError(WheelyardError):
    """The user's input is wrong. The error carries every problem that was found."""

    exit_status = 2

    def __init__(self, *problems: str) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__("\n".join(self.problems))


class CellError(WheelyardError):
    """A cell cannot be built or its wheel is refused, and would be again on any machine."""

    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause  # as `explain` names it


class NoFitError(WheelyardError):
    """No wheel can serve this environment. Nothing was changed."""


class MachineError(WheelyardError):
    """The machine or the network failed. No cell is blamed, so the next run tries again."""


class BlockedError(WheelyardError):
    """A cell needs another package's wheel, and there is none. The cell stays missing, and has not failed."""


class StoreError(WheelyardError):
    """The store cannot be read or written."""


class ProgramError(WheelyardError):
    """Another program failed. Its output decides whether the cell or the machine is to blame."""

    def __init__(
        self, task: str, output: str, blameless: bool = False, timed_out: bool = False, status: int = 1
    ) -> None:
        self.task = task
        self.output = output
        self.blameless = blameless  # no package's code or recipe can have caused the failure
        self.timed_out = timed_out
        self.status = status
        self.was_offline = False  # it ran in a sandbox with no network
        lines = output.strip().splitlines()
        self.last_line = lines[-1].strip() if lines else "no output"
        super().__init__(f"{task} failed: {self.last_line}")
