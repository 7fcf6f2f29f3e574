"""What a user must do to install a wheel and import it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

SITE_PACKAGES = "{site}"


@dataclass(frozen=True)
class Usage:
    """The steps that a user takes to install a wheel and import it. The import check takes these and no others."""

    install: str  # such as `name[extra]`, without a version
    imports: tuple[str, ...] = ()
    import_torch_first: bool = True
    env: Mapping[str, str] = field(default_factory=dict)  # values may hold SITE_PACKAGES
    pure_sdists: tuple[str, ...] = ()  # requirements that have no wheel, and need no compiler
    indexes: tuple[str, ...] = ()  # more indexes, for requirements that PyPI lacks
    torch_packages: tuple[str, ...] = ()  # requirements that must come from the same index as torch
    system_packages: tuple[str, ...] = ()  # as Debian names them
    needs_cuda_toolkit: bool = False
    needs_libpython: bool = False
    cpu_level: str | None = None

    @property
    def project(self) -> str:
        """Returns the project that users ask for. It may only require the one that the wheel is of."""
        return canonicalize_name(self.install.partition("[")[0])

    @property
    def system_needs(self) -> list[str]:
        """Returns, in words, what the machine must have that pip cannot install."""
        needs = [f"the system package {name}, as Debian and Ubuntu call it" for name in self.system_packages]
        if self.needs_cuda_toolkit:
            needs.append("a CUDA toolkit of torch's CUDA version, with CUDA_HOME set to its folder")
        if self.needs_libpython:
            needs.append("a Python that has a shared libpython")
        return needs

    @property
    def first_imports(self) -> tuple[str, ...]:
        return ("torch",) if self.import_torch_first else ()

    def variables(self, site_packages: object) -> dict[str, str]:
        return {name: value.replace(SITE_PACKAGES, str(site_packages)) for name, value in self.env.items()}
