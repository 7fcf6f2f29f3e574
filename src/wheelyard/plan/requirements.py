"""Whether a cell's requirements have wheels for its Python and CPU. uv finds that out in under a second."""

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
        self.problem: str | None = None  # why it could not ask; it then asks no more
        self._supplied, self._context = supplied, context
        self._answers: dict[Question, str | None] = {}

    def reasons_against(
        self, cells: Sequence[Cell], recipe: Recipe, facts: SourceFacts, build: TorchBuild, held: Set[str]
    ) -> list[str | None]:
        """`build` is their torch, which counts only if it is on PyPI. `held` are the projects installed beside it."""
        with ThreadPoolExecutor(len(cells)) as pool:  # one for each Python; uv mostly waits
            return list(pool.map(lambda cell: self._reason_against(cell, recipe, facts, build, held), cells))

    def _reason_against(
        self, cell: Cell, recipe: Recipe, facts: SourceFacts, build: TorchBuild, held: Set[str]
    ) -> str | None:
        left_out = {recipe.distribution, *self._supplied, *held, *map(canonicalize_name, recipe.usage.pure_sdists)}
        if (front := canonicalize_name(Requirement(recipe.usage.install).name)) != recipe.distribution:
            left_out.discard(front)  # users ask for that one, which requires ours
        indexes = (*indexes_in(self._context).urls, *recipe.usage.indexes)
        alone = Question((), tuple(sorted({"torch", *left_out})), indexes, cell.python, _platform_of(cell))
        with_torch = replace(alone, excluded=tuple(sorted(left_out)))
        torch = (f"torch=={build.releases[-1]}",) if build.on_pypi and build.releases else ()
        to_build = [
            *overridden(_unpatched(facts.build_requires, recipe), recipe.build_overrides),
            *recipe.build_requires,
        ]
        to_run = [f"{recipe.usage.install}=={cell.version}", *run_time_requirements(cell, recipe, facts)]
        for kind, texts in (("build requirements", to_build), ("requirements", to_run)):
            wanted = tuple(sorted(filter(lambda text: _is_for_an_index(text, left_out), texts)))
            # Without torch first, as that answer holds for every channel.
            why = self._ask(replace(alone, requirements=wanted))
            if not why and wanted and torch and kind == "requirements":
                why = self._ask(replace(with_torch, requirements=wanted + torch))
                why = None if why and self._ask(replace(with_torch, requirements=torch)) else why
            if why:
                return f"its {kind} have no wheels that fit: {why.rstrip('.')}. {_FIX}"
        return None

    def _ask(self, question: Question) -> str | None:
        """Why it has no solution. None if it has one, or the index cannot say."""
        if question.requirements and question not in self._answers and not self.problem:
            solved = self._context.cache.root / "requirements" / f"solved-{digest_of(question)}"
            if solved.exists():
                return self._answers.setdefault(question, None)
            try:
                self._answers[question] = self._resolve(question)
            except MachineError as error:
                self.problem = str(error)
                return None
            if not self._answers[question]:  # a failure is not kept, so that its cell comes back with its wheels
                write_whole(solved, b"")
        return self._answers.get(question)

    def _resolve(self, question: Question) -> str | None:
        with self._context.cache.scratch() as scratch:
            wanted, excluded = scratch / "requirements.txt", scratch / "excludes.txt"
            wanted.write_text("\n".join(question.requirements), encoding="utf-8")
            excluded.write_text("\n".join(question.excluded), encoding="utf-8")
            options = [f"--python-version={question.python.rstrip('t')}", f"--excludes={excluded.as_uri()}"]
            options += [f"--python-platform={question.platform}", f"--python={sys.executable}"]
            options += ["--only-binary=:all:", "--index-strategy=unsafe-first-match", "--quiet"]
            command, pages = ["pip", "compile", *options, str(wanted)], indexes_in(self._context).find_links
            with suppress(ProgramError):  # hundreds of questions share their pages, and uv would ask for each again
                run_uv("resolving", [*command, "--offline"], self._context, question.indexes, pages)
                return None
            try:
                run_uv("resolving", command, self._context, question.indexes, pages)
            except ProgramError as error:
                failure = blame(error)
                if not isinstance(failure, CellError) or "No solution found" not in error.output:
                    raise MachineError(str(failure)) from None
                return _shortened(error.output)
        return None


def _platform_of(cell: Cell) -> str:
    """With this machine's glibc, which stands for the builder's: the import check must install these wheels."""
    own = int(platform.libc_ver()[1].partition(".")[2] or 0)
    return f"{cell.arch}-manylinux_2_{max((one for one in _GLIBCS_OF_UV if one <= own), default=_GLIBCS_OF_UV[0])}"


def run_time_requirements(cell: Cell, recipe: Recipe, facts: SourceFacts) -> list[str]:
    """What the cell's wheel will require, as far as can be known before it is built."""
    computed = [text.replace(VERSION, cell.version) for text in recipe.computed_requires]
    declared = overridden([*_unpatched(facts.requires, recipe), *computed], recipe.overrides)
    return [*declared, *recipe.requires]


def _unpatched(requirements: Sequence[str], recipe: Recipe) -> list[str]:
    """A patch may have changed any requirement that it names in a line that it takes out."""
    removed = " ".join(
        line for patch in recipe.patches for line in patch.text.splitlines() if re.match("-(?!--)", line)
    )
    names = set(map(canonicalize_name, re.findall(r"\w[\w.-]*", removed)))
    return [text for text in requirements if canonicalize_name(Requirement(text).name) not in names]


def _is_for_an_index(text: str, left_out: Set[str]) -> bool:
    requirement = Requirement(text)
    return not (requirement.url or is_on_torch(requirement) or canonicalize_name(requirement.name) in left_out)


def _shortened(output: str) -> str:
    """uv's first sentence has the cause, and the rest leads from that to us."""
    text = " ".join(re.sub("[─│└├╰▶\u00d7]", " ", output.partition("No solution found")[2]).split())
    cause = re.search(r"Because (.*?)(,? we can conclude| and you require|$)", text)
    return (cause[1] if cause else text)[:_LONGEST_REASON]
