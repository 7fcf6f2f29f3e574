"""The keys of recipe.yaml and matrix.yaml. A package in the matrix can also have every key of a recipe."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, ValidationInfo, model_validator
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from wheelyard.config import fields
from wheelyard.config.fields import Keys
from wheelyard.jobs.jobs import Builder
from wheelyard.jobs.recipes import SharedPtx
from wheelyard.jobs.sources import BuildSource, FolderSource, GitSource, is_remote_repository
from wheelyard.model.axes import AXIS_PARSERS, Selection
from wheelyard.model.urls import without_credentials

_NO = {"false", "no", "off"}
_YES = {"true", "yes", "on"}
MAX_PACKAGES = 1000

DEFAULT_STORE = "wheelhouse"


def _count(value: Any) -> Any:
    word = str(value).lower()
    return 1 if word in _YES else 0 if word in _NO else value


_Units = Annotated[int, Field(ge=0, le=64), BeforeValidator(_count, json_schema_input_type=bool | int)]


def _repository(text: str, info: ValidationInfo) -> str:
    return text.removeprefix("git+") if is_remote_repository(text) else str(fields.beside_file(text, info))


class SourceKeys(Keys):
    path: fields.Folder | None = Field(None, description="A folder on this machine.")
    git: Annotated[str, AfterValidator(_repository)] | None = Field(None, description="A repository's URL or path.")
    wheels: fields.Url | None = Field(None, description="A vendor's simple index, whose wheels are listed as they are.")
    copied: bool = Field(False, alias="copy", description="Put the vendor's files in the store, and do not link.")
    ref: str = Field("HEAD", description="A tag, branch or commit. `{version}` stands for the version.")
    subdirectory: fields.Subdirectory = Field("", description="The project's folder inside the whole source.")
    _is_absolute: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if [self.path, self.git, self.wheels].count(None) != 2:
            raise ValueError("give exactly one of `path`, `git` and `wheels`")
        if not self.git and "ref" in self.model_fields_set:
            raise ValueError("`ref` goes only with `git`")
        if self.copied and not self.wheels:
            raise ValueError("`copy` goes only with `wheels`")
        if self.wheels and not self.copied and without_credentials(self.wheels) != self.wheels:
            raise ValueError("pages cannot link to an index that needs a password; set `copy: true`")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _remembers_an_absolute_path(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        keys = validate(data)
        if isinstance(data, dict):
            keys._is_absolute = str(data.get("path") or data.get("git")).startswith(("/", "~"))
        return keys

    def for_version(self, version: str, matrix_folder: Path) -> BuildSource:
        if not self.git:
            return FolderSource(self._portable(str(self.path), matrix_folder), self.subdirectory)
        url = self.git if is_remote_repository(self.git) else self._portable(self.git, matrix_folder)
        return GitSource(url, self.ref.replace("{version}", version), self.subdirectory)

    def _portable(self, path: str, matrix_folder: Path) -> str:
        """Relative to the matrix, so that it holds in another checkout. An absolute path outside it stays."""
        if self._is_absolute and not Path(path).is_relative_to(matrix_folder):
            return path
        relative = os.path.relpath(path, matrix_folder)
        return f"./{relative}" if is_remote_repository(relative) else relative


class BeforeImport(Keys):
    torch: bool | None = Field(None, description="Whether `import torch` must come first. Default: true.")
    env: fields.Variables = Field({}, description="Variables to set. `{site}` stands for site-packages.")


class SharedPtxKeys(Keys):
    targets: fields.Gpus = Field(description="GPU targets that are all assembled from the PTX of the oldest.")
    versions: fields.ExactVersions = Field(description="The package's versions for which that was checked. No ranges.")
    toolkits: fields.ExactCudas = Field(description="The CUDA toolkits for which it was checked. No ranges.")

    @model_validator(mode="after")
    def _has_plain_targets(self) -> Self:
        if len(self.targets) < 2 or not all(target[-1].isdigit() for target in self.targets):
            raise ValueError("give two or more targets, with no `a`, `f` or `+PTX`, such as [8.0, 9.0]")
        return self


_SharedPtx = Annotated[SharedPtxKeys, AfterValidator(lambda keys: SharedPtx(**dict(keys)))]


class RecipeKeys(Keys):
    """What a recipe, one of its rules, or a package in the matrix can set."""

    skip: Annotated[str, AfterValidator(lambda text: "" if text.lower() in _NO else text)] | None = Field(
        None, description="Why this cannot be built. `false` lifts an earlier skip."
    )
    label: bool | None = Field(None, description="Whether the version gets the channel's label. Default: true.")
    env: fields.Variables = Field(
        {}, description="Variables for the build. They may hold `{site}`, `{gpus}` and `{cores}`."
    )
    cxx_flags: fields.Flags = Field((), description="Added to every C and C++ compile.")
    nvcc_flags: fields.Flags = Field((), description="Added to every nvcc compile.")
    config_settings: dict[str, str] = Field({}, description="Passed to the build backend.")
    build_requires: fields.Requirements = Field((), description="More build requirements, from PyPI.")
    build_overrides: fields.Overrides = Field(
        {}, description="For a build requirement, another in its place, or `drop`."
    )
    cpu_level: fields.CpuLevel | None = Field(
        None, description="The x86-64 level of its host code, in place of -march=native."
    )
    conda_requires: fields.PublicWords = Field((), description="More build requirements, from conda-forge.")
    patches: fields.Paths = Field((), description="Applied at the top of the source, as by `git apply`.")
    unity: _Units | None = Field(
        None, description="Compile each extension's C++ files as this many units. `true` is 1."
    )
    debug: bool | None = Field(None, description="Keep the debug and line information that the package asks for.")
    assume_gpu: bool | None = Field(None, description="Make torch tell the build that there is a GPU.")
    torch_free_kernels: bool | None = Field(
        None, description="Its CUDA files use nothing of torch, and pass no C++ library type to the other files."
    )
    oldest_toolkit: bool | None = Field(
        None, description="Compile with the oldest CUDA toolkit of the channel's major version that has the targets."
    )
    shared_ptx: tuple[_SharedPtx, ...] | None = Field(
        None, description="GPU targets that get the same machine code from one PTX, as `check-ptx` found."
    )
    checked_on: fields.Digests = Field(
        (), description="Digests of the patched sources for which `torch_free_kernels` and `shared_ptx` hold."
    )
    network: bool | None = Field(None, description="Let its build reach the network. Default: false.")
    probe: bool | None = Field(None, description="Whether a long build is probed first. Default: true.")
    stable_abi: bool | None = Field(
        None, description="Whether to expect one wheel for all torches. Default: found from the source and the wheel."
    )
    kernels: bool | None = Field(
        None, description="Whether the wheel has GPU code. Default: if the source has `.cu` files."
    )
    supported_gpus: fields.GpuRange | None = Field(None, description="The GPU targets that it can build, as a range.")
    memory: fields.Size | None = Field(None, description="What the compiler needs for the heaviest file.")
    cpu_hours: float | None = Field(None, gt=0, le=1000, description="What compiling takes, for one GPU target.")
    timeout: fields.Duration | None = Field(None, description="The time after which a build is stopped, such as 6h.")
    requires: fields.Requirements = Field((), description="Run-time requirements to add to the wheel.")
    computed_requires: fields.VersionedRequirements = Field(
        (),
        description="Run-time requirements that setup.py computes, for `plan` to resolve. They may hold `{version}`.",
    )
    overrides: fields.Overrides = Field({}, description="For a run-time requirement, another in its place, or `drop`.")
    needs: fields.Requirements | None = Field(
        None, description="The matrix's packages that the source needs. Default: read from the source."
    )
    pure_sdists: fields.Words = Field((), description="Requirements that have no wheel and need no compiler.")
    torch_packages: fields.Words = Field((), description="Requirements that users must take from torch's own index.")
    system_packages: fields.Words = Field((), description="Debian packages that users need in order to import it.")
    indexes: fields.Urls = Field((), description="More indexes that users need for the requirements.")
    imports: fields.Modules | None = Field(None, description="What the check imports. Default: the wheel's packages.")
    before_import: BeforeImport = Field(BeforeImport.model_construct(), description="What a user must do first.")
    smoke: fields.File | None = Field(None, description="The script for `gpu-test`. Default: the recipe's smoke.py.")


class Condition(Keys):
    version: fields.Versions | None = None
    cuda: fields.Cudas | None = None
    torch: fields.Torches | None = None
    python: fields.Pythons | None = None
    arch: fields.Archs | None = None
    environment: fields.EnvironmentNames | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _has_no_blank_axis(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        """Elsewhere a blank is the default. Here it would silently mean every value."""
        for axis in data.keys() & AXIS_PARSERS.keys() if isinstance(data, dict) else ():
            if data[axis] is None:
                raise ValueError(f"{axis} is blank; give a value, or leave the key out to mean every one")
        return validate(data)

    def selection(self) -> Selection:
        return Selection({axis: choices for axis, choices in self if isinstance(choices, tuple)})


class Rule(RecipeKeys):
    when: Condition = Field(description="The cells that the rule is for.")

    @model_validator(mode="after")
    def _python_only_skips(self) -> Self:
        if self.when.python and self.model_fields_set - {"when", "skip"}:
            raise ValueError("a rule about `python` can only `skip`, as all Pythons share one build of the kernels")
        return self


class RecipeFile(RecipeKeys):
    torch: Literal["none"] | None = Field(None, description="`none`, if it links no torch.")
    distribution: fields.Name | None = Field(None, description="The distribution that is built. Default: the package.")
    install: fields.NameWithExtras | None = Field(
        None, description="What users ask pip for. Default: the distribution."
    )
    source: SourceKeys | None = Field(None, description="Default: the sdist on PyPI.")
    rules: tuple[Rule, ...] = Field((), description="Keys that hold only for some cells, applied in order.")


class RunnerKeys(Keys):
    x86_64: fields.Words = ()
    aarch64: fields.Words = ()


class ContainerKeys(Keys):
    engine: Literal["docker", "podman"] | None = Field(None, description="Default: whichever works.")
    image: str | None = Field(None, description="Default: manylinux_2_28. `{arch}` stands for the CPU arch.")
    arguments: fields.Words = Field((), description="More arguments for creating the container.")


class Axes(Keys):
    torch: fields.TorchesOrLatest | None = Field(None, description="Minor versions, a range, `latest`, or `none`.")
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


class PackageKeys(Axes, RecipeFile):  # type: ignore[misc]  # `torch` is that of Axes
    versions: fields.VersionsOrLatest = Field(
        description="Versions, a range, or `latest`: the newest that fits each channel."
    )
    build_number: int = Field(1, ge=1, le=9999, description="Raise it to replace all its published wheels.")


class Exclusion(Condition):
    package: fields.Names | None = None
    reason: str = ""

    @model_validator(mode="after")
    def _names_an_axis(self) -> Self:
        if not self.selection().choices:
            raise ValueError(
                "this would exclude everything; name a package, version, cuda, torch, python, arch or environment"
            )
        return self


class MirrorKeys(Keys):
    pypi: fields.Url | None = Field(None, description="A simple index, as pip's --index-url.")
    torch: fields.Url | None = Field(None, description="The folder that holds cu128/, cu130/ and so on.")
    conda: fields.Url | None = Field(None, description="The conda-forge channel.")


class LocationKeys(Keys):
    store: str = Field(DEFAULT_STORE, min_length=1, description="A folder, or s3://bucket/prefix.")
    url: fields.Url | None = Field(None, description="Where users reach the store.")
    single_writer: bool = Field(False, description="Allows a bucket that has no conditional writes.")
    private: bool = Field(False, description="Users sign in to read the store. `check` fails if they need not.")
    mirrors: MirrorKeys = Field(MirrorKeys.model_construct(), description="Where to download from.")


class EnvironmentKeys(Keys):
    python: str = Field(min_length=1, description="Its Python, or its folder.")


class MatrixFile(Axes, LocationKeys):
    max_jobs: int = Field(64, ge=1, le=1024, description="The most jobs in one workflow run.")
    recipes: fields.Folder | None = Field(None, description="Your own recipes. Default: recipes/, if it exists.")
    environments: dict[fields.EnvironmentName, EnvironmentKeys] = Field(
        {}, description="Torches that are not PyTorch's own releases. Each is one more channel, for every package."
    )
    packages: dict[str, PackageKeys] = Field(
        min_length=1, max_length=MAX_PACKAGES, description="Each package's versions, axes and recipe keys."
    )
    exclude: tuple[Exclusion, ...] = Field((), description="Combinations to leave out, each with a `reason`.")


def matrix_schema() -> str:
    """For editors. Their YAML has numbers and booleans where ours has only text."""
    schema = MatrixFile.model_json_schema(schema_generator=_AsPeopleWriteIt)
    heading = {"$schema": _AsPeopleWriteIt.schema_dialect, "title": "wheelyard's matrix.yaml"}
    return json.dumps(heading | schema | heading | {"patternProperties": {"^x-": {}}}, indent=1)


class _AsPeopleWriteIt(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": ["string", "number", "boolean"]}

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        """One value stands for a list."""
        listed = super().tuple_schema(schema)
        return listed if "$ref" in listed["items"] else {"anyOf": [listed, listed["items"]]}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """A key that is left empty counts as not given. Defaults are in the descriptions."""
        return self.get_union_of_schemas([self.generate_inner(schema["schema"]), {"type": "null"}])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
