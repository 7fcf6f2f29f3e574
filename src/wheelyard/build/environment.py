"""The environment that a cell is built in: its torch, and what else the build needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelyard.environments.venvs import Venv
from wheelyard.model.plans import Job
from wheelyard.model.recipes import Usage
from wheelyard.model.wheel_names import project_of
from wheelyard.system.context import Context
from wheelyard.upstream.torches import TorchRelease
from wheelyard.wheels.built import BuiltFolder


@dataclass(frozen=True)
class BuildEnvironment:
    venv: Venv
    torch: TorchRelease
    usage: Usage
    siblings: Sequence[str]  # --find-links places
    context: Context

    def install(self, requirements: Sequence[str]) -> None:
        self.venv.install(
            "installing the build's requirements",
            [self.torch.requirement, *requirements],
            [*self.torch.indexes, *self.usage.indexes],
            self.context,
            pure_sdists=self.usage.pure_sdists,
            siblings=self.siblings,
        )


def link_built_siblings(job: Job, out: BuiltFolder, folder: Path) -> str:
    """Makes a --find-links place of the channel's other wheels that this run has built."""
    folder.mkdir()
    for wheel in out.wheels_of(job.channel):
        if project_of(wheel.name) != job.recipe.distribution:
            (folder / wheel.name).symlink_to(wheel.resolve())
    return folder.as_uri()
