"""Reads from a source which of its recipe's savings can hold for it. `plan` and the builder both ask here."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.recipes import Patch
from wheelyard.jobs.sources import SdistSource
from wheelyard.model.errors import ProgramError
from wheelyard.model.gpus import parse_gpu
from wheelyard.model.text import digest_of
from wheelyard.sources.build_files import BUILD_FILES, read_folder
from wheelyard.sources.downloads import download
from wheelyard.sources.findings import cached
from wheelyard.sources.folders import remove_links_out
from wheelyard.sources.includes import IncludeGraph
from wheelyard.system.files import sha256_of
from wheelyard.system.processes import Context
from wheelyard.trees.fetching import apply_patch, content_digest, fetch_source, project_in, sdist_of

# Code in these folders is a library's, and not the package's own.
_LIBRARY_FOLDERS = {"3rdparty", "third_party", "third-party", "thirdparty", "vendor", "external", "cutlass"}
_TORCH_HEADER = re.compile(r'#\s*include\s*[<"]((?:torch|ATen|c10|THC?|pybind11)/[^>"\n]+)')
# libstdc++ lays these out differently in its two ABIs. The macros differ between C++ standards.
_DEPENDS_ON_TORCHS_FLAGS = re.compile(
    r"\bstd::(?:\w*string|list|\w*stream|\w*buf|locale|filesystem)\b|\busing\s+namespace\s+std\b"
    r"|\b__cplusplus\s*[<>=!]|\b__cpp_\w+"
)
_IS_DEVICE_PASS = re.compile(r"(?:defined[\s(]*|#\s*ifn?def\s+)__CUDA_ARCH__")
_ARCH_TEST = re.compile(
    r"__CUDA_ARCH\w*(?:[\s)]*(?:[<>]=?|[=!]=)\s*\d+\b(?![ \t]*[-+*/%]))?"
    # Libraries have their own names for it.
    r"|\bNV_(?:PROVIDES|IS_EXACTLY|HAS_FEATURE)_SM\w+|\b_?(?:CUB|CCCL)_PTX_ARCH\b|\b[A-Z_]+ARCH\w*_SM_?\d\w*"
)
# Before 9.0, every later GPU keeps what an earlier one has.
_LASTING_FEATURE = re.compile(r"^(?:NV_PROVIDES|\w+ARCH\w*)_SM_?([5-8]\d)(?:_ENABLED|_SUPPORTED)?$")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """What a source's CUDA files are like, once it is patched."""

    digest: str  # of the whole source
    optional_patches: Sequence[str]  # the names of those that it takes
    files: Mapping[str, str]  # each CUDA file, with a digest of it and its headers
    samples: Sequence[str]  # CUDA files that between them hold all the code
    arch_tests: Sequence[str]  # each use of __CUDA_ARCH__ in the package's own code
    sees_torch: str | None  # how a CUDA file does
    depends_on_torchs_flags: str | None  # how the package's own CUDA code may change with the C++ ABI or standard

    def share_with(self, other: "Kernels") -> float:
        """Returns the fraction of these CUDA files that the other source has too, with the same headers."""
        same = self.files.items() & other.files.items()
        return len(same) / max(1, len(self.files))

    def test_that_tells_apart(self, targets: Iterable[str]) -> str | None:
        """Returns a use of __CUDA_ARCH__ that may not give the same answer for all these GPU targets."""
        numbers = [gpu.major * 100 + gpu.minor * 10 for gpu in map(parse_gpu, targets)]
        for test in self.arch_tests:
            as_comparison = _LASTING_FEATURE.sub(r"__CUDA_ARCH__ >= \g<1>0", test)
            parts = re.fullmatch(r"__CUDA_ARCH__[\s)]*([<>=!]+)\s*(\d+)", as_comparison)
            if not parts or len({_COMPARISONS[parts[1]](number, int(parts[2])) for number in numbers}) > 1:
                return test
        return None


def kernels_of(job: BuildJob, context: Context) -> Kernels | None:
    """Returns None if the job's recipe has no saving that depends on the source's content."""
    recipe = job.recipe
    if not (recipe.optional_patches or recipe.torch_free_kernels or job.shared_ptx):
        return None
    keys = [recipe.patches, recipe.optional_patches, recipe.torch_free_kernels, recipe.checked_on]
    return cached(Kernels, [_content_of(job, context), keys], lambda: _with_fitting_patches(job, context), context)


def _with_fitting_patches(job: BuildJob, context: Context) -> Kernels:
    recipe = job.recipe
    kernels, left_out = _patch_and_read(job, recipe.optional_patches, context)
    if recipe.torch_free_kernels and kernels.sees_torch and kernels.digest not in recipe.checked_on:
        # What a patch puts in torch's place could clash with the torch that is still there.
        for_python = [patch for patch in recipe.optional_patches if _changes_only_python(patch)]
        reason = f"{left_out[0]} no longer applies" if left_out else kernels.sees_torch
        kernels = replace(_patch_and_read(job, for_python, context)[0], sees_torch=reason)
    return kernels


def _content_of(job: BuildJob, context: Context) -> str:
    if not isinstance(job.source, SdistSource):
        return job.source.identity
    sdist = sdist_of(job.source, job, context)
    return sdist.sha256 or sha256_of(download(sdist, context))


def _changes_only_python(patch: Patch) -> bool:
    return all(path.endswith(".py") for path in re.findall(r"(?m)^\+\+\+ (\S+)", patch.text))


def _patch_and_read(job: BuildJob, optional: Sequence[Patch], context: Context) -> tuple[Kernels, list[str]]:
    """Returns the kernels, and the names of the optional patches that do not apply."""
    applied, left_out = [], []
    with context.cache.scratch() as scratch:
        root = scratch / "src"
        fetch_source(job, root, context)
        for patch in job.recipe.patches:
            apply_patch(patch, root, context)
        for patch in optional:
            try:
                apply_patch(patch, root, context)
                applied.append(patch.name)
            except ProgramError:
                left_out.append(patch.name)
        remove_links_out(root)
        return _read(root, project_in(root, job), applied), left_out


def _read(root: Path, project: Path, optional_patches: Sequence[str]) -> Kernels:
    graph = IncludeGraph(root)
    build_files = b"".join(read_folder(project, BUILD_FILES).values()).decode(errors="replace")
    read_by = {file: graph.read_by(file) for file in _cuda_files(graph, build_files)}
    for_device = set().union(*read_by.values())
    digests = {file: sha256_of(root / file) for file in for_device}
    own_code = {file: _IS_DEVICE_PASS.sub("", graph.code(file)) for file in for_device if _is_own(file)}
    arch_tests = {test for code in own_code.values() for test in _ARCH_TEST.findall(code)}

    def kernel_code_of(file: str) -> frozenset[str]:
        """Leaves out a file that only instantiates the templates in its headers."""
        return frozenset(read_by[file] if "__global__" in graph.code(file) else read_by[file] - {file})

    def first_use(pattern: re.Pattern[str], files: Iterable[str], verb: str) -> str | None:
        matches = ((file, pattern.search(graph.code(file))) for file in sorted(files))
        return next((f"{file} {verb} {match[match.lastindex or 0]}" for file, match in matches if match), None)

    return Kernels(
        digest=content_digest(root),
        optional_patches=optional_patches,
        files={file: digest_of(sorted(digests[name] for name in read)) for file, read in read_by.items()},
        samples=sorted({kernel_code_of(file): file for file in reversed(read_by)}.values()),
        arch_tests=sorted(arch_tests),
        sees_torch=first_use(_TORCH_HEADER, for_device, "includes"),
        depends_on_torchs_flags=first_use(_DEPENDS_ON_TORCHS_FLAGS, own_code, "uses"),
    )


def _cuda_files(graph: IncludeGraph, build_files: str) -> list[str]:
    """Returns the CUDA files that the build files name or have a pattern for. If there are none, it returns all."""
    own = [file for file in graph.files if file.endswith(".cu") and _is_own(file)]
    patterns = set(re.findall(r"[\w*-]*\*[\w*-]*\.cu\b", build_files))
    return [file for file in own if file in build_files or any(map(PurePosixPath(file).match, patterns))] or own


def _is_own(file: str) -> bool:
    return _LIBRARY_FOLDERS.isdisjoint(PurePosixPath(file).parts)
