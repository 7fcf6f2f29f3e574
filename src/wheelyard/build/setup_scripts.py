"""What a package's setup.py shows of its habits, without running it."""

import re
from dataclasses import dataclass
from pathlib import Path

# With no GPU present, packages build their CUDA code only if told to.
CUDA_SWITCHES = ("FORCE_CUDA", "USE_CUDA", "WITH_CUDA", "BUILD_WITH_CUDA", "CUDA_EXT")

_VARIABLE = re.compile(r"""(?:environ(?:\.get)?[\[(]|getenv\()\s*["']([A-Z][A-Z0-9_]{1,80})["']""")
_SWITCH = re.compile(r"FORCE|CUDA|GPU|BUILD|WITH|ENABLE|EXT|OPS")
_GPU_QUERY = re.compile(r"cuda\.(is_available|device_count|get_device_capability|get_device_properties)\(")


@dataclass(frozen=True)
class SetupScript:
    switches: tuple[str, ...] = ()  # the variables that it reads, and that may decide what is built
    asks_for_gpu: bool = False

    @classmethod
    def of(cls, project: Path) -> "SetupScript":
        script = project / "setup.py"
        text = script.read_text("utf-8", "replace") if script.is_file() else ""
        switches = dict.fromkeys(filter(_SWITCH.search, _VARIABLE.findall(text)))
        return cls(tuple(switches), bool(_GPU_QUERY.search(text)))

    @property
    def forcing_variables(self) -> dict[str, str]:
        """A family of packages copies one setup.py, which downloads a wheel unless this is set."""
        return {name: "TRUE" for name in self.switches if name.endswith("_FORCE_BUILD")}
