"""Asks uv whether a cell's requirements have wheels for its Python and CPU, which takes under a second."""

import platform
import re
import sys
from collections.abc import Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.diagnose.blame import blame
from wheelyard.environments.venvs import run_uv
from wheelyard.jobs.recipes import VERSION, Recipe, overridden
from wheelyard.model.cells import Cell
from wheelyard.model.errors import CellError, MachineError, ProgramError
from wheelyard.model.libraries import is_on_torch
from wheelyard.model.platforms import TorchBuild
from wheelyard.model.text import digest_of
from wheelyard.sources.facts import SourceFacts
from wheelyard.sources.indexes import indexes_in
from wheelyard.system.files import write_whole
from wheelyard.system.processes import Context

_GLIBCS_OF_UV = (28, *range(31, 41))
_LONGEST_REASON = 300
_WITHOUT_WHEELS = re.compile(r"\b([a-z][a-z0-9-]*(?:[<>=!]=?[\w.*]+,?)*) ha(?:s|ve) no usable wheels")
_FIX = "`overrides` or `build_overrides` replaces one, and `pure_sdists` allows one that needs no compiler"


@dataclass(frozen=True)
class Question:
    requirements: tuple[str, ...]
    excluded: tuple[str, ...]
    indexes: tuple[str, ...]
    python: str
    platform: str


class RequirementResolver:
    def __init__(self, supplied: Set[str], context: Context) -> None:
        """`supplied` are the projects that come from the matrix or the store, and from no index."""
        self.problem: str | None = None  # why an index could not be asked; nothing more is asked after that
        self.without_wheels: list[str] = []  # the requirements that uv has said that of
        self._supplied = supplied
        self._context = context
        self._answers: dict[Question, str | None] = {}

    def reasons_against(
        self, cells: Sequence[Cell], recipe: Recipe, facts: SourceFacts, build: TorchBuild, held: Set[str]
    ) -> list[str | None]:
        """Returns for each cell why its requirements cannot be met, or None if they can.

        `build` is the cells' torch, which counts only if it is on PyPI. `held` are the projects installed beside it.
        """
        with ThreadPoolExecutor(len(cells)) as pool:  # one for each Python; uv mostly waits
            return list(pool.map(lambda cell: self._reason_against(cell, recipe, facts, build, held), cells))

    def _reason_against(
        self, cell: Cell, recipe: Recipe, facts: SourceFacts, build: TorchBuild, held: Set[str]
    ) -> str | None:
        left_out = {recipe.distribution, *self._supplied, *held, *map(canonicalize_name, recipe.usage.pure_sdists)}
        requested = canonicalize_name(Requirement(recipe.usage.install).name)
        if requested != recipe.distribution:
            left_out.discard(requested)  # users ask for that project, which requires ours
        indexes = (*indexes_in(self._context).urls, *recipe.usage.indexes)
        without_torch = Question((), tuple(sorted({"torch", *left_out})), indexes, cell.python, _platform_of(cell))
        with_torch = replace(without_torch, excluded=tuple(sorted(left_out)))
        torch = (f"torch=={build.releases[-1]}",) if build.on_pypi and build.releases else ()
        to_build = [
            *overridden(_unpatched(facts.build_requires, recipe), recipe.build_overrides),
            *recipe.build_requires,
        ]
        to_run = [f"{recipe.usage.install}=={cell.version}", *run_time_requirements(cell, recipe, facts)]
        # Torch is left out at first, as that answer holds for every channel.
        if why := self._ask(replace(without_torch, requirements=_from_indexes(to_build, left_out))):
            return _no_wheels_for("build requirements", why)
        wanted = _from_indexes(to_run, left_out)
        why = self._ask(replace(without_torch, requirements=wanted))
        if not why and wanted and torch:
            why = self._ask(replace(with_torch, requirements=wanted + torch))
            if why and self._ask(replace(with_torch, requirements=torch)):
                return None  # torch alone has no solution, so the package is not to blame
        return _no_wheels_for("requirements", why) if why else None

    def _ask(self, question: Question) -> str | None:
        """Returns why the requirements have no solution, or None if they have one or the index cannot say."""
        if question in self._answers or not question.requirements or self.problem:
            return self._answers.get(question)
        solved = self._context.cache.root / "requirements" / f"solved-{digest_of(question)}"
        if solved.exists():
            return self._answers.setdefault(question, None)
        try:
            why = self._resolve(question)
        except MachineError as error:
            self.problem = str(error)
            return None
        self._answers[question] = why
        if not why:  # a failure is not cached, so that its cell comes back once the wheels exist
            write_whole(solved, b"")
        return why

    def _resolve(self, question: Question) -> str | None:
        with self._context.cache.scratch() as scratch:
            wanted, excluded = scratch / "requirements.txt", scratch / "excludes.txt"
            wanted.write_text("\n".join(question.requirements), encoding="utf-8")
            excluded.write_text("\n".join(question.excluded), encoding="utf-8")
            options = [f"--python-version={question.python.rstrip('t')}", f"--excludes={excluded.as_uri()}"]
            options += [f"--python-platform={question.platform}", f"--python={sys.executable}"]
            options += ["--only-binary=:all:", "--index-strategy=unsafe-first-match", "--quiet"]
            command = ["pip", "compile", *options, str(wanted)]
            find_links = indexes_in(self._context).find_links
            with suppress(ProgramError):  # hundreds of questions share their pages, and uv would ask for each again
                run_uv("resolving", [*command, "--offline"], self._context, question.indexes, find_links)
                return None
            try:
                run_uv("resolving", command, self._context, question.indexes, find_links)
            except ProgramError as error:
                failure = blame(error)
                if not isinstance(failure, CellError) or "No solution found" not in error.output:
                    raise MachineError(str(failure)) from None
                self.without_wheels += _WITHOUT_WHEELS.findall(" ".join(error.output.split()))
                return _shortened(error.output)
        return None


def _platform_of(cell: Cell) -> str:
    """Returns uv's name for the cell's platform.

    This machine's glibc stands for the builder's, where the import check must install these wheels.
    """
    own_glibc = int(platform.libc_ver()[1].partition(".")[2] or 0)
    glibc = max((minor for minor in _GLIBCS_OF_UV if minor <= own_glibc), default=_GLIBCS_OF_UV[0])
    return f"{cell.arch}-manylinux_2_{glibc}"


def run_time_requirements(cell: Cell, recipe: Recipe, facts: SourceFacts) -> list[str]:
    """Returns what the cell's wheel will require, as far as can be known before it is built."""
    computed = [text.replace(VERSION, cell.version) for text in recipe.computed_requires]
    declared = overridden([*_unpatched(facts.requires, recipe), *computed], recipe.overrides)
    return [*declared, *recipe.requires]


def _unpatched(requirements: Sequence[str], recipe: Recipe) -> list[str]:
    """Leaves out each requirement that is named in a line that a patch removes, as the patch may have changed it."""
    removed = " ".join(
        line for patch in recipe.patches for line in patch.text.splitlines() if re.match("-(?!--)", line)
    )
    names = set(map(canonicalize_name, re.findall(r"\w[\w.-]*", removed)))
    return [text for text in requirements if canonicalize_name(Requirement(text).name) not in names]


def _from_indexes(requirements: Sequence[str], left_out: Set[str]) -> tuple[str, ...]:
    """Returns the requirements that an index must supply, sorted."""
    kept = []
    for text in requirements:
        requirement = Requirement(text)
        if not (requirement.url or is_on_torch(requirement) or canonicalize_name(requirement.name) in left_out):
            kept.append(text)
    return tuple(sorted(kept))


def _no_wheels_for(kind: str, why: str) -> str:
    return f"its {kind} have no wheels that fit: {why.rstrip('.')}. {_FIX}"


def _shortened(output: str) -> str:
    """Returns the cause from uv's first sentence. The rest only leads from that cause to our requirements."""
    text = " ".join(re.sub("[─│└├╰▶\u00d7]", " ", output.partition("No solution found")[2]).split())
    cause = re.search(r"Because (.*?)(,? we can conclude| and you require|$)", text)
    return (cause[1] if cause else text)[:_LONGEST_REASON]
