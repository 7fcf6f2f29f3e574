"""A job's source: fetched, patched and looked over before anything compiles."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from wheelyard.builder.advice import SetupScript
from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.sources import SdistSource
from wheelyard.model.errors import CellError
from wheelyard.sources.facts import Compiles, facts_of_folder, reason_not_to_build
from wheelyard.sources.folders import FETCH_SUBMODULES, empty_submodules, remove_links_out
from wheelyard.system.processes import Context
from wheelyard.trees.fetching import apply_patch, fetch_source, project_in
from wheelyard.trees.kernels import Kernels, kernels_of

_LFS_POINTER = b"version https://git-lfs"
_MAX_POINTER_SIZE = 1024
_MOST_NOTES = 3  # of one kind


@dataclass(frozen=True)
class SourceTree:
    root: Path
    project: Path  # the folder with setup.py or pyproject.toml
    files: tuple[str, ...]  # relative to root, before the build adds any
    provenance: dict[str, str]
    notes: tuple[str, ...]
    script: SetupScript
    kernels: Kernels | None  # None if no saving depends on them

    @property
    def has_cuda_files(self) -> bool:
        return any(name.endswith(".cu") for name in self.files)


def prepare_source(job: BuildJob, root: Path, context: Context) -> SourceTree:
    kernels = kernels_of(job, context)
    fetched = fetch_source(job, root, context)
    fitting = [patch for patch in job.recipe.optional_patches if kernels and patch.name in kernels.optional_patches]
    patches = [*job.recipe.patches, *fitting]
    for patch in patches:
        apply_patch(patch, root, context)
    links_out = [*fetched.links_out, *remove_links_out(root)]
    provenance = fetched.provenance | ({"patches": " ".join(patch.name for patch in patches)} if patches else {})
    project = project_in(root, job)
    if not any((project / name).is_file() for name in ("setup.py", "pyproject.toml")):
        raise CellError("the source has no setup.py or pyproject.toml; if they are further down, give `subdirectory:`")
    files = tuple(sorted(f"{top}/{name}".removeprefix(f"{root}/") for top, _, names in os.walk(root) for name in names))
    gaps = _missing_content(root, files)
    # An sdist holds what its authors chose to build from, so there a gap may be harmless.
    if gaps and not isinstance(job.source, SdistSource):
        raise CellError(gaps[0])
    facts = facts_of_folder(project)
    is_on_pypi = job.source == SdistSource()
    if reason := reason_not_to_build(facts, job.cells[0], job.recipe, context.mirrors if is_on_pypi else None):
        raise CellError(reason)
    notes = [
        f"{link} leads outside the source, and is left out. If the build needs it, give a folder that holds both as "
        "`path`, and the project as `subdirectory`"
        for link in links_out[:_MOST_NOTES]
    ]
    if facts.compiles is Compiles.NOTHING and not job.recipe.env:
        notes.append("its setup.py and pyproject.toml name no extension, so it may have nothing to compile")
    if not job.recipe.usage.cpu_level and job.arch == "x86_64" and _gives_up_vector_code(root, files):
        notes.append(
            "in a reproducible build its CMake files leave out vector instructions. "
            "To give it AVX2, set `cpu_level: x86-64-v3`"
        )
    notes += gaps[:_MOST_NOTES]
    return SourceTree(root, project, files, provenance, tuple(notes), SetupScript.of(facts), kernels)


def _gives_up_vector_code(root: Path, files: tuple[str, ...]) -> bool:
    """Returns whether the CMake files turn off native code when SOURCE_DATE_EPOCH is set.

    Such a build never asks for -march=native, so the launcher cannot tell.
    """
    paths = (root / name for name in files if name.endswith("CMakeLists.txt"))
    return any(
        re.search(rb"(?s)SOURCE_DATE_EPOCH.{0,300}NATIVE", path.read_bytes()) for path in paths if path.is_file()
    )


def _missing_content(root: Path, files: tuple[str, ...]) -> list[str]:
    """Returns a message for each empty submodule and Git LFS pointer."""
    gaps = []
    for name in files:
        path = root / name
        if path.is_symlink():
            continue
        if path.name == ".gitmodules":
            empty = (os.path.relpath(folder, root) for folder in empty_submodules(path.parent))
            gaps += [f"the submodule {folder} is empty; {FETCH_SUBMODULES}" for folder in empty]
        elif path.stat().st_size < _MAX_POINTER_SIZE and path.read_bytes().startswith(_LFS_POINTER):
            gaps.append(f"{name} is a Git LFS pointer, not the file itself; run `git lfs pull`")
    return gaps
