"""The matrix's `environments`: each is read once, when a plan first needs it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from wheelyard.config.matrix import Matrix, Package
from wheelyard.model.axes import NO_TORCH, Selection
from wheelyard.model.errors import InputError
from wheelyard.plan.expansion import Platform
from wheelyard.platforms.table import known_platforms
from wheelyard.system.processes import Context

if TYPE_CHECKING:
    from wheelyard.environments.inspection import Environment


class NamedEnvironments:
    def __init__(self, matrix: Matrix, context: Context) -> None:
        self._named, self._context = matrix.environments, context

    def python_of(self, name: str) -> str:
        """As the matrix has it, so that a saved plan holds in another checkout."""
        if name not in self._named:
            raise InputError(f"the matrix has no environment {name}; give the matrix that has it with --matrix")
        return self._named[name].python

    def read(self, name: str) -> "Environment":
        from wheelyard.environments.torches import read_users_environment  # slow to import

        python = self.python_of(name)
        try:
            return read_users_environment(python, self._context)
        except InputError as error:
            without = "`--environment none` selects only PyTorch's own releases"
            raise InputError(f"{self._named[name].origin}: {name}: {error}. {without}") from None

    def platforms_of(self, package: Package, selection: Selection) -> Iterator[Platform]:
        """Each brings its own torch, CUDA, Python and arch, whatever the package's axes are."""
        for name in self._named:
            if selection.admits({"environment": name}):
                platform = self._platform(name, package)
                if selection.admits(platform.axes):
                    yield platform

    def _platform(self, name: str, package: Package) -> Platform:
        from wheelyard.environments.identity import torch_id_of

        users = self.read(name)
        assert users.torch
        cuda = str(users.torch.cuda)
        if not package.links_torch:  # it takes only the CUDA, Python and arch
            return Platform(NO_TORCH, cuda, users.arch, {users.python: known_platforms().toolkit(cuda).unavailable})
        reason = known_platforms().toolkit(cuda).unavailable
        if package.vendor:
            reason = "a vendor's wheels are for PyTorch's own releases"
        elif package.builder != "native":
            reason = "only the native builder can reach an environment's torch"
        return Platform(users.torch.minor, cuda, users.arch, {users.python: reason}, name, str(torch_id_of(users)))
