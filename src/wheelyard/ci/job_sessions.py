"""Which jobs have a nox session of their own, and under which names. Needs no network."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from wheelyard.config.matrix import Matrix
from wheelyard.model.cells import Channel
from wheelyard.model.choices import Selection, is_exact
from wheelyard.plan.platforms import platforms_of
from wheelyard.platforms.table import known_platforms

_MOST_SESSIONS = 10_000


@dataclass(frozen=True)
class JobSession:
    package: str
    version: str | None  # None: it is not pinned, so the session builds every version
    channel: Channel
    arch: str

    @property
    def name(self) -> str:
        return f"wheel({'-'.join(filter(None, [self.package, self.version, self.channel.label, self.arch]))})"

    @property
    def tags(self) -> list[str]:
        return [self.package, self.channel.cuda_tag, f"torch{self.channel.torch}", self.arch]

    @property
    def selectors(self) -> list[str]:
        axes = {"package": self.package, "version": self.version, **vars(self.channel), "arch": self.arch}
        return [f"--{axis}={value}" for axis, value in axes.items() if value]


def job_sessions(matrix: Matrix) -> list[JobSession]:
    return list(islice(_all_sessions(matrix), _MOST_SESSIONS))


def _all_sessions(matrix: Matrix) -> Iterator[JobSession]:
    for package in matrix.packages:
        versions = dict.fromkeys(choice if is_exact(choice) else None for choice in package.versions)
        for platform in platforms_of(package, Selection(), known_platforms()):
            for version in versions:
                axes = {"package": package.name, **platform.axes} | ({"version": version} if version else {})
                cells = [axes | {"python": python} for python, gap in platform.pythons.items() if not gap]
                if any(not matrix.reason_to_skip(package, cell) for cell in cells):
                    yield JobSession(package.name, version, Channel(platform.cuda, platform.torch), platform.arch)
