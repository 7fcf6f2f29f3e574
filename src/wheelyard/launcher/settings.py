"""What the builder tells the launcher."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Settings:
    workspace: str
    compilers: dict[str, str]  # gcc, g++ and nvcc, as paths inside the workspace
    ccache: str
    ccache_env: dict[str, str]
    path: str  # the PATH that compilers get
    aliases: list[list[str]]  # [real folder, its link in the workspace], the most specific first
    last_includes: list[str]  # searched after everything that the package asks for
    gpus: list[str]  # such as "80", "90a", "120+PTX"
    cxx_standard: int
    seeded_nvcc: bool  # whether nvcc has --frandom-seed
    cxx_flags: list[str]
    nvcc_flags: list[str]
    debug: bool
    unity: int
    shard: list[int] | None = None  # its number, from 1, and how many there are
    cores: int
    memory: int  # for all compilers together
    estimate: int | None  # for one compiler
    history: str  # a folder that remembers what each file needed
    owner_lock: str  # held for as long as the builder lives

    @property
    def state(self) -> Path:
        return Path(self.workspace, "state")

    @property
    def source_tree(self) -> Path:
        return Path(self.workspace, "src")

    def original_files(self) -> list[str]:
        """The source's files, in order, from before the build added any."""
        return list(json.loads((self.state / "sources.json").read_bytes()))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Settings":
        return cls(**json.loads(path.read_text(encoding="utf-8")))
