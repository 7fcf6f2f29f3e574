"""What builds have found out about a `shared_ptx` claim that nobody had checked for their source.

A verdict is kept as an object. So it reaches the jobs that follow, and a yank withdraws it.
"""

from collections.abc import Sequence
from dataclasses import replace

from wheelyard.builder.compiler_cache import ObjectExchange
from wheelyard.jobs.jobs import CHECKED_BY_THE_BUILD, BuildJob, claim_names
from wheelyard.launcher.cache_keys import digest_of
from wheelyard.trees.claims import Claims, claims_for
from wheelyard.trees.kernels import Kernels

_HOLDS = "identical"


class PtxVerdicts:
    def __init__(self, job: BuildJob, kernels: Kernels | None, objects: ObjectExchange) -> None:
        self._job = job
        self._digest = kernels.digest if kernels else ""
        self._objects = objects
        self._claims = claims_for(job, kernels)

    @property
    def missing(self) -> list[Sequence[str]]:
        """Returns the groups of GPU targets that have no verdict yet."""
        return [group for group in self._claims.unchecked_ptx if self._objects.recall(self._key(group)) is None]

    def add(self, group: Sequence[str], objection: str | None) -> None:
        self._objects.remember(self._key(group), objection or _HOLDS)

    def claims(self) -> Claims:
        """Returns the claims that a build may rely on."""
        claims = self._claims
        for group in claims.unchecked_ptx:
            verdict = self._objects.recall(self._key(group))
            if verdict != _HOLDS:
                refusal = [f"its `shared_ptx` does not hold for {' and '.join(group)}, as {verdict}"] if verdict else []
                others = [other for other in claims.shared_ptx if other != group]
                claims = replace(claims, shared_ptx=others, refusals=[*claims.refusals, *refusal])
        return claims

    def for_the_record(self) -> list[str]:
        claims = self.claims()
        by_the_build = claim_names(self._digest not in self._job.recipe.checked_on, claims.unchecked_ptx)
        return [
            f"{name} {CHECKED_BY_THE_BUILD if name in by_the_build else f'on {self._digest}'}"
            for name in claim_names(claims.torch_free_kernels, claims.shared_ptx)
        ]

    def _key(self, group: Sequence[str]) -> str:
        return digest_of(["shared_ptx", self._digest, self._job.recipe.digest, self._job.target.toolchain_id, group])
