"""Reads the matrix's `environments`, each one once, when a plan first needs it."""

from collections.abc import Iterator, Mapping

from wheelyard.config.matrix import NamedEnvironment, Package
from wheelyard.installer.inspection import Environment
from wheelyard.installer.torch_identity import torch_id_of
from wheelyard.model.axes import Selection
from wheelyard.model.channels import Channel, NoTorch, OwnTorch
from wheelyard.model.errors import InputError
from wheelyard.model.platforms import known_platforms
from wheelyard.plan.expansion import Platform
from wheelyard.system.processes import Context


class NamedEnvironments:
    def __init__(self, named: Mapping[str, NamedEnvironment], context: Context) -> None:
        self._named = named
        self._context = context

    def python_of(self, name: str) -> str:
        """Returns the path as the matrix has it, so that a saved plan holds in another checkout."""
        if name not in self._named:
            raise InputError(f"the matrix has no environment {name}; give the matrix that has it with --matrix")
        return self._named[name].python

    def read(self, name: str) -> Environment:
        from wheelyard.environments.torches import read_users_environment  # slow to import

        python = self.python_of(name)
        try:
            return read_users_environment(python, self._context)
        except InputError as error:
            fix = "`--environment none` selects only PyTorch's own releases"
            raise InputError(f"{self._named[name].origin}: {name}: {error}. {fix}") from None

    def projects_in(self, channel: Channel) -> set[str]:
        """Returns the projects that are installed in the channel's environment, if it has one."""
        return set(self.read(channel.environment).distributions) if channel.environment else set()

    def platforms_of(self, package: Package, selection: Selection) -> Iterator[Platform]:
        """Yields a platform for each selected environment. Its torch, CUDA, Python and arch override the package's."""
        for name in self._named:
            if selection.admits({"environment": name}):
                platform = self._platform(name, package)
                if selection.admits(platform.axes):
                    yield platform

    def _platform(self, name: str, package: Package) -> Platform:
        environment = self.read(name)
        assert environment.torch
        cuda = str(environment.torch.cuda)
        reason = known_platforms().toolkit(cuda).unavailable
        if not package.links_torch:  # it takes only the CUDA, Python and arch
            return Platform(Channel(cuda, NoTorch()), environment.arch, {environment.python: reason})
        if package.vendor:
            reason = "a vendor's wheels are for PyTorch's own releases"
        elif package.builder != "native":
            reason = "only the native builder can reach an environment's torch"
        runtime = OwnTorch(name, environment.torch.minor, str(torch_id_of(environment)))
        return Platform(Channel(cuda, runtime), environment.arch, {environment.python: reason})
