"""Cells and channels."""

from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from wheelyard.model.axes import python_tag


@dataclass(frozen=True)
class Channel:
    """The index for one CUDA build of one torch minor."""

    cuda: str
    torch: str

    @property
    def cuda_tag(self) -> str:
        return "cu" + self.cuda.replace(".", "")

    @property
    def path(self) -> str:
        return f"{self.cuda_tag}/torch{self.torch}"

    @property
    def label(self) -> str:
        return f"{self.cuda_tag}torch{self.torch}"

    @property
    def torch_pin(self) -> str:
        # Unlike ">=2.9,<2.10", this form keeps a pre-release such as a container's 2.9.0a0.
        return f"torch=={self.torch}.*"

    def fits(self, torch_requirement: SpecifierSet) -> bool:
        """Whether the requirement allows any release of this channel's torch."""
        return any(torch_requirement.contains(f"{self.torch}.{patch}+{self.cuda_tag}") for patch in range(10))


@dataclass(frozen=True)
class Cell:
    """One wheel to make."""

    package: str
    version: str
    cuda: str
    torch: str
    python: str
    arch: str

    @property
    def channel(self) -> Channel:
        return Channel(self.cuda, self.torch)

    @property
    def job_id(self) -> str:
        return f"{self.package}-{self.version}-{self.channel.label}-{self.arch}"

    @property
    def id(self) -> str:
        return f"{self.package}-{self.version}-{self.channel.label}-{python_tag(self.python)}-{self.arch}"
