"""The keys of matrix.yaml."""

from typing import Literal, Self

from pydantic import Field, model_validator

from wheelyard.config import fields
from wheelyard.config.fields import Keys
from wheelyard.config.recipe_keys import Condition, RecipeFile
from wheelyard.model.places import DEFAULT_STORE
from wheelyard.model.plans import Builder

MAX_PACKAGES = 1000


class RunnerKeys(Keys):
    x86_64: fields.Words = ()
    aarch64: fields.Words = ()


class ContainerKeys(Keys):
    engine: Literal["docker", "podman"] | None = Field(None, description="Default: whichever works.")
    image: str | None = Field(None, description="Default: manylinux_2_28. `{arch}` stands for the CPU arch.")
    arguments: fields.Words = Field((), description="More arguments for creating the container.")


class Axes(Keys):
    torch: fields.TorchesOrLatest | None = Field(None, description="Minor versions, a range, or `latest`.")
    cuda: fields.Cudas | None = Field(None, description="Default: every CUDA build that each torch has.")
    python: fields.Pythons | None = Field(None, description="Versions or a range. `3.14t` is free-threaded.")
    arch: fields.Archs | None = Field(None, description="`x86_64` (the default) and `aarch64`.")
    gpus: fields.Gpus | None = Field(None, description="GPU targets. Default: 7.5, 8.0, 9.0, 10.0 and 12.0.")
    require_gpu_test: bool | None = Field(None, description="Publish only wheels that have passed `gpu-test`.")
    builder: Builder | None = Field(None, description="`native` (the default) or `cibuildwheel`.")
    container: ContainerKeys | None = Field(None, description="For the cibuildwheel builder.")
    runners: RunnerKeys | None = Field(None, description="GitHub's labels for each arch. Default: its free runners.")
    gpu_runners: RunnerKeys | None = Field(None, description="The same, for `gpu-test`. Default: no GPU test.")
    shard_hours: float | None = Field(
        None, ge=0.001, le=1e6, description="The CPU-hours that one runner is given. Default: 8."
    )


class PackageKeys(Axes, RecipeFile):
    versions: fields.VersionsOrLatest = Field(
        description="Versions, a range, or `latest`: the newest that fits each channel."
    )
    build_number: int = Field(1, ge=1, le=9999, description="Raise it to replace published wheels.")


class Exclusion(Condition):
    package: fields.Names | None = None
    reason: str = ""

    @model_validator(mode="after")
    def _names_an_axis(self) -> Self:
        if not self.selection().choices:
            raise ValueError("this would exclude everything; name a package, version, cuda, torch, python or arch")
        return self


class MirrorKeys(Keys):
    pypi: fields.Url | None = Field(None, description="A simple index, as pip's --index-url.")
    torch: fields.Url | None = Field(None, description="The folder that holds cu128/, cu130/ and so on.")
    conda: fields.Url | None = Field(None, description="The conda-forge channel.")


class PlaceKeys(Keys):
    store: str = Field(DEFAULT_STORE, min_length=1, description="A folder, or s3://bucket/prefix.")
    url: fields.Url | None = Field(None, description="Where users reach the store.")
    single_writer: bool = Field(False, description="Allows a bucket that has no conditional writes.")
    mirrors: MirrorKeys = Field(MirrorKeys.model_construct(), description="Where to download from.")


class MatrixFile(Axes, PlaceKeys):
    max_jobs: int = Field(64, ge=1, le=1024, description="The most jobs in one workflow run.")
    recipes: fields.Folder | None = Field(None, description="Your own recipes. Default: recipes/, if it exists.")
    packages: dict[str, PackageKeys] = Field(
        min_length=1, max_length=MAX_PACKAGES, description="Each package's versions, axes and recipe keys."
    )
    exclude: tuple[Exclusion, ...] = Field((), description="Combinations to leave out, each with a `reason`.")
