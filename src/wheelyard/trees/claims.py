"""Decides which of a recipe's claims about kernels may hold for one source."""

from collections.abc import Sequence
from dataclasses import dataclass

from wheelyard.jobs.jobs import BuildJob
from wheelyard.trees.kernels import Kernels


@dataclass(frozen=True)
class Claims:
    torch_free_kernels: bool = False
    shared_ptx: Sequence[Sequence[str]] = ()
    unchecked_ptx: Sequence[Sequence[str]] = ()  # those of its groups that a build must still check by compiling
    files: Sequence[str] | None = None  # the CUDA files that were read; None if the claims hold for any
    refusals: Sequence[str] = ()  # why each other claim does not hold


def claims_for(job: BuildJob, kernels: Kernels | None) -> Claims:
    """A source that `checked_on` lists gets every claim. Any other gets those that its code does not contradict."""
    if not kernels:
        return Claims()
    is_checked = kernels.digest in job.recipe.checked_on
    refusals = []
    obstacle = None if is_checked else kernels.sees_torch or kernels.depends_on_torchs_flags
    if job.recipe.torch_free_kernels and obstacle:
        refusals.append(f"its `torch_free_kernels` does not hold, as {obstacle}")
    shared_ptx, unchecked = [], []
    for group in job.shared_ptx:
        if is_checked and job.names_own_version(group):
            shared_ptx.append(group)
        elif test := kernels.test_that_tells_apart(group):
            refusals.append(f"its `shared_ptx` does not hold for {' and '.join(group)}, as its code tests {test}")
        else:
            shared_ptx.append(group)
            unchecked.append(group)
    files = None if is_checked and not unchecked else sorted(kernels.files)
    return Claims(job.recipe.torch_free_kernels and not obstacle, shared_ptx, unchecked, files, refusals)
