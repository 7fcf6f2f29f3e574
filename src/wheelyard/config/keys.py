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
from wheelyard.jobs.prebuilt import Kind, PrebuiltSource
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
    if word in _YES:
        return 1
    return 0 if word in _NO else value


_Units = Annotated[int, Field(ge=0, le=64), BeforeValidator(_count, json_schema_input_type=bool | int)]


def _repository(text: str, info: ValidationInfo) -> str:
    return text.removeprefix("git+") if is_remote_repository(text) else str(fields.beside_file(text, info))


class SourceKeys(Keys):
    path: fields.Folder | None = Field(None, description="A folder on this machine.")
    git: Annotated[str, AfterValidator(_repository)] | None = Field(
        None, description="A repository's URL or path. Its submodules and Git LFS files are fetched too."
    )
    wheels: fields.Url | None = Field(
        None, description="A vendor's simple index. Nothing is built, and its wheels are listed as they are."
    )
    copied: bool = Field(
        False,
        alias="copy",
        description="With `wheels`: copy the vendor's files into the store. By default, pages link to them.",
    )
    ref: str = Field(
        "HEAD", description="With `git`: a tag, branch or commit. `{version}` stands for the version. Default: `HEAD`."
    )
    subdirectory: fields.Subdirectory = Field(
        "", description="The project's own folder, inside the folder or repository."
    )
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
        """Makes a path relative to the matrix, for other checkouts. An absolute path outside its folder stays."""
        if self._is_absolute and not Path(path).is_relative_to(matrix_folder):
            return path
        relative = os.path.relpath(path, matrix_folder)
        return f"./{relative}" if is_remote_repository(relative) else relative


class BeforeImport(Keys):
    torch: bool | None = Field(None, description="Whether `import torch` must come first. Default: true.")
    env: fields.Variables = Field({}, description="Variables that must be set. `{site}` stands for site-packages.")


class SharedPtxKeys(Keys):
    targets: fields.Gpus = Field(description="The GPU targets that can all be assembled from the PTX of the oldest.")
    versions: fields.ExactVersions = Field(
        description="The exact versions of the package for which that was checked. A build checks a later one itself."
    )
    toolkits: fields.ExactCudas = Field(description="The exact CUDA toolkits for which that was checked.")

    @model_validator(mode="after")
    def _has_plain_targets(self) -> Self:
        if len(self.targets) < 2 or not all(target[-1].isdigit() for target in self.targets):
            raise ValueError("give two or more targets, with no `a`, `f` or `+PTX`, such as [8.0, 9.0]")
        return self


_SharedPtx = Annotated[SharedPtxKeys, AfterValidator(lambda keys: SharedPtx(**dict(keys)))]


class AuthorsWheelsKeys(Keys):
    file: fields.Address | None = Field(None, description="The address of the wheel itself, for authors who list none.")
    index: fields.Address | None = Field(None, description="A simple index.")
    links: fields.Address | None = Field(None, description="A page of links.")

    def source(self) -> PrebuiltSource:
        kinds: dict[Kind, str | None] = {"file": self.file, "index": self.index, "links": self.links}
        given = [PrebuiltSource(kind, url) for kind, url in kinds.items() if url]
        if len(given) != 1:
            raise ValueError("give exactly one of `file`, `index` and `links`")
        return given[0]


_AuthorsWheels = Annotated[AuthorsWheelsKeys, AfterValidator(lambda keys: (keys.source(),))]


class RecipeKeys(Keys):
    """What a recipe, one of its rules, or a package in the matrix can set."""

    skip: Annotated[str, AfterValidator(lambda text: "" if text.lower() in _NO else text)] | None = Field(
        None, description="The reason why it cannot be built. `false` lifts an earlier skip."
    )
    label: bool | None = Field(
        None, description="`false` leaves the channel's label off the version, and puts it in the wheel's build tag."
    )
    env: fields.Variables = Field(
        {},
        description="Variables for the build. `{site}` stands for site-packages, `{gpus}` for the targets as in "
        "`8.0;9.0`, and `{cores}` for the number of cores. `CFLAGS`, `CXXFLAGS`, `CMAKE_ARGS`, "
        "`CMAKE_PREFIX_PATH`, `LIBRARY_PATH` and `PATH` are added to wheelyard's own values.",
    )
    cxx_flags: fields.Flags = Field(
        (), description="Flags for every C and C++ compile. A single line is split as a shell would split it."
    )
    nvcc_flags: fields.Flags = Field(
        (), description="Flags for every nvcc compile. Inside `[...]`, quote a flag that has a comma."
    )
    config_settings: dict[str, str] = Field({}, description="Settings for the build backend.")
    build_requires: fields.Requirements = Field((), description="More build requirements, from PyPI.")
    build_overrides: fields.Overrides = Field(
        {},
        description="Replaces build requirements. Give each name a range, a version, another requirement, or `drop`.",
    )
    cpu_level: fields.CpuLevel | None = Field(
        None,
        description="The x86-64 instructions that its host code may use: `x86-64-v2`, `x86-64-v3` (AVX2) or "
        "`x86-64-v4` (AVX-512).",
    )
    conda_requires: fields.PublicWords = Field((), description="More build requirements, from conda-forge.")
    patches: fields.Paths = Field(
        (), description="Patch files to apply at the top of the source, as `git apply` would."
    )
    optional_patches: fields.Paths = Field(
        (), description="Patch files that are applied after `patches`, to each version that they still fit."
    )
    unity: _Units | None = Field(
        None, description="Compile each extension's C++ files as this many units. `true` means 1."
    )
    debug: bool | None = Field(None, description="Keep the debug and line information that the package asks for.")
    assume_gpu: bool | None = Field(
        None, description="Make torch tell the build that there is a GPU, of the lowest target."
    )
    torch_free_kernels: bool | None = Field(
        None,
        description="Claims that its CUDA files use nothing of torch, so that all torches can share their objects.",
    )
    oldest_toolkit: bool | None = Field(
        None,
        description="Compile with the oldest toolkit of the channel's CUDA major version that can build the GPU "
        "targets.",
    )
    shared_ptx: tuple[_SharedPtx, ...] | None = Field(
        None,
        description="Claims that several GPU targets get the same machine code from one PTX, as `check-ptx` found.",
    )
    checked_on: fields.Digests = Field(
        (),
        description="The digests of the patched sources for which `torch_free_kernels` and `shared_ptx` are known to "
        "hold. A build checks any other source itself.",
    )
    network: bool | None = Field(None, description="`true` lets the package's code reach the network.")
    probe: bool | None = Field(None, description="`false` starts a long build without probing it first.")
    probe_exclude: fields.Words = Field(
        (), description="The CUDA files that a probe leaves out, as patterns from the top of the source."
    )
    stable_abi: bool | None = Field(
        None,
        description="`true` plans one wheel for all torches, and `false` builds one for each. By default, the source "
        "and the last wheel decide.",
    )
    kernels: bool | None = Field(
        None,
        description="Whether the wheel must hold GPU code. By default it must if there is a `.cu` file anywhere in the "
        "source, even outside `subdirectory`.",
    )
    supported_gpus: fields.GpuRange | None = Field(
        None, description='The GPU targets that it can build, as a range such as `">=8.0"`.'
    )
    memory: fields.Size | None = Field(
        None, description="The memory that the compiler needs for the heaviest file, such as `6GB`."
    )
    cpu_hours: float | None = Field(
        None,
        gt=0,
        le=1000,
        description="The CPU-hours that compiling takes for one GPU target. A measured cost replaces this estimate.",
    )
    wheel_size: fields.Size | None = Field(
        None,
        description="The size of its wheel for one GPU target, such as `60MB`. A measured size replaces this estimate.",
    )
    authors_wheels: _AuthorsWheels | None = Field(
        None, description="Where its authors publish wheels, apart from PyPI. The address may have placeholders."
    )
    prebuilt_torch: fields.Torch | None = Field(
        None,
        description="An earlier torch whose prebuilt wheels may be tried when none fits exactly. Set it in a rule.",
    )
    prebuilt_any_cuda_minor: bool | None = Field(
        None,
        description="A prebuilt wheel for another minor version of the same CUDA may be tried when none fits exactly.",
    )
    timeout: fields.Duration | None = Field(
        None,
        description="The time after which a build is stopped, such as `90m`. Default: 12 hours, or three times the "
        "estimate if that is longer.",
    )
    requires: fields.Requirements = Field((), description="Run-time requirements to add to the wheel.")
    computed_requires: fields.VersionedRequirements = Field(
        (),
        description="Run-time requirements that `setup.py` computes, so that `plan` can resolve them too. `{version}` "
        "stands for the version. They are not added to the wheel.",
    )
    overrides: fields.Overrides = Field(
        {},
        description="Replaces run-time requirements, in the same way as `build_overrides`. The wheel still gets its "
        "torch pin.",
    )
    needs: fields.Requirements | None = Field(
        None,
        description="The other packages of the matrix that must be built first. It adds no requirement. By default "
        "they are read from the source.",
    )
    pure_sdists: fields.Words = Field(
        (),
        description="Requirements that have no wheel and need no compiler. No other requirement is installed from an "
        "sdist.",
    )
    torch_packages: fields.Words = Field(
        (), description="Requirements that users must take from the same index as their torch, such as `torchvision`."
    )
    system_packages: fields.Words = Field(
        (), description="Debian packages that it needs at run time. Users are told of them."
    )
    needs_cuda_toolkit: bool | None = Field(
        None,
        description="It needs a CUDA toolkit and `CUDA_HOME` at run time. Users are told, and the site's Dockerfile "
        "has both.",
    )
    needs_libpython: bool | None = Field(
        None, description="It needs a Python that has a shared libpython at run time. Users are told."
    )
    indexes: fields.Urls = Field((), description="More indexes for its requirements. Users are told of them too.")
    imports: fields.Modules | None = Field(
        None, description="The modules that the import check imports. Default: the wheel's own packages."
    )
    before_import: BeforeImport = Field(
        BeforeImport.model_construct(),
        description="What a user must do before importing it. The import check does exactly that, and users are told.",
    )
    smoke: fields.File | None = Field(
        None, description="The script that `gpu-test` runs. Default: `smoke.py` beside the recipe."
    )


class Condition(Keys):
    version: fields.Versions | None = Field(None, description="Versions of the package, or a range.")
    cuda: fields.Cudas | None = Field(None, description="CUDA versions, or a range.")
    torch: fields.Torches | None = Field(None, description="Minor versions of torch, a range, or `none`.")
    python: fields.Pythons | None = Field(None, description="Python versions, or a range.")
    arch: fields.Archs | None = Field(None, description="`x86_64` or `aarch64`.")
    environment: fields.EnvironmentNames | None = Field(None, description="Names from the matrix's `environments`.")

    @model_validator(mode="wrap")
    @classmethod
    def _has_no_blank_axis(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        """A blank key usually means its default, but here it would silently match every value."""
        for axis in data.keys() & AXIS_PARSERS.keys() if isinstance(data, dict) else ():
            if data[axis] is None:
                raise ValueError(f"{axis} is blank; give a value, or leave the key out to mean every one")
        return validate(data)

    def selection(self) -> Selection:
        return Selection({axis: choices for axis, choices in self if isinstance(choices, tuple)})


class Rule(RecipeKeys):
    when: Condition = Field(description="The cells that the rule is for. A rule that names `python` can only `skip`.")

    @model_validator(mode="after")
    def _python_only_skips(self) -> Self:
        if self.when.python and self.model_fields_set - {"when", "skip"}:
            raise ValueError("a rule about `python` can only `skip`, as all Pythons share one build of the kernels")
        return self


class RecipeFile(RecipeKeys):
    torch: Literal["none"] | None = Field(
        None,
        description="`none`, for a package that links no torch. The package's own `torch` in the matrix outranks it.",
    )
    distribution: fields.Name | None = Field(
        None,
        description="The distribution that is built, if that is not the package's name. The matrix accepts both.",
    )
    install: fields.NameWithExtras | None = Field(
        None, description="What users ask pip for, such as `name[extra]`. Default: the distribution."
    )
    source: SourceKeys | None = Field(None, description="Where the source comes from. Default: the sdist on PyPI.")
    rules: tuple[Rule, ...] = Field((), description="Keys that hold only for some cells. The rules apply in order.")


class RunnerKeys(Keys):
    x86_64: fields.Words = ()
    aarch64: fields.Words = ()


class ContainerKeys(Keys):
    engine: Literal["docker", "podman"] | None = Field(
        None, description="`docker` or `podman`. Default: whichever works."
    )
    image: str | None = Field(
        None, description="The image, in which `{arch}` stands for the CPU arch. Default: the stock `manylinux_2_28`."
    )
    arguments: fields.Words = Field((), description="More arguments for creating the container.")


class Axes(Keys):
    torch: fields.TorchesOrLatest | None = Field(
        None,
        description="Minor versions, a range, or `latest`. `none` is for a package that links no torch. It is "
        "required, unless there are `environments` or the recipe says `none`.",
    )
    cuda: fields.Cudas | None = Field(
        None,
        description="Versions or a range. Default: every CUDA that each torch has a build for. With `torch: none`, the "
        "default is the CUDAs of the matrix's torches.",
    )
    python: fields.Pythons | None = Field(
        None,
        description="Versions or a range. It is required with `torch`. A free-threaded Python is built only when "
        "named, as `3.14t`.",
    )
    arch: fields.Archs | None = Field(None, description="`x86_64` (the default), `aarch64`, or both.")
    gpus: fields.Gpus | None = Field(
        None, description="The GPU targets to compile for. Default: 7.5, 8.0, 9.0, 10.0 and 12.0."
    )
    prebuilt: fields.PrebuiltSources | None = Field(
        None,
        description="The sources of wheels to try before compiling, in order: `authors`, `astral`, `pytorch`, "
        "`mjun0812`, or the URL of an index or of a page of links. Default: `none`.",
    )
    require_gpu_test: bool | None = Field(None, description="Publish only wheels that have passed `gpu-test`.")
    builder: Builder | None = Field(None, description="`native` (the default) or `cibuildwheel`.")
    container: ContainerKeys | None = Field(None, description="Settings for the cibuildwheel builder.")
    runners: RunnerKeys | None = Field(
        None,
        description="The labels of the GitHub runners that build. Default: `{x86_64: ubuntu-24.04, aarch64: "
        "ubuntu-24.04-arm}`.",
    )
    gpu_runners: RunnerKeys | None = Field(
        None, description="The labels of the runners for `gpu-test`, in the same form. With none, no GPU test is run."
    )
    shard_hours: float | None = Field(
        None, ge=0.001, le=1e6, description="The CPU-hours of compiling that one runner is given. Default: 8."
    )


class PackageKeys(Axes, RecipeFile):  # type: ignore[misc]  # `torch` is that of Axes
    versions: fields.VersionsOrLatest = Field(
        description="Versions, a range, or `latest`: the newest that can work in each channel. Yanked releases and "
        "pre-releases count only if they are named."
    )
    build_number: int = Field(
        1, ge=1, le=9999, description="Raise it to replace all of the package's published wheels. Default: 1."
    )


class Exclusion(Condition):
    package: fields.Names | None = Field(None, description="Names of packages.")
    reason: str = Field("", description="Why they are left out. `plan` shows it.")

    @model_validator(mode="after")
    def _names_an_axis(self) -> Self:
        if not self.selection().choices:
            raise ValueError(
                "this would exclude everything; name a package, version, cuda, torch, python, arch or environment"
            )
        return self


class MirrorKeys(Keys):
    pypi: fields.Url | None = Field(
        None, description="A simple index to use in place of PyPI, as for pip's `--index-url`."
    )
    torch: fields.Url | None = Field(
        None, description="A mirror of PyTorch's index: the URL that holds `cu128/`, `cu130/` and so on."
    )
    conda: fields.Url | None = Field(None, description="A mirror of the conda-forge channel.")


class LocationKeys(Keys):
    store: str = Field(
        DEFAULT_STORE,
        min_length=1,
        description="Where the wheels are published: a folder, `github://OWNER/REPO` or `s3://BUCKET/PREFIX`. "
        "Default: `wheelhouse`.",
    )
    url: fields.Url | None = Field(
        None, description="The URL at which users reach the store. The printed commands use it."
    )
    single_writer: bool = Field(
        False,
        description="`true` promises that no two publishers run at once, which allows a bucket with no conditional "
        "writes.",
    )
    private: bool = Field(
        False,
        description="`true` says that users must sign in to read the store. `check` then fails if anyone can read it.",
    )
    mirrors: MirrorKeys = Field(MirrorKeys.model_construct(), description="Other places to download from.")


class EnvironmentKeys(Keys):
    python: str = Field(min_length=1, description="The environment's Python, or its folder.")


class MatrixFile(Axes, LocationKeys):
    max_jobs: int = Field(64, ge=1, le=1024, description="The most jobs in one workflow run. Default: 64.")
    recipes: fields.Folder | None = Field(
        None, description="The folder of your own recipes. Default: `recipes/` beside the matrix."
    )
    environments: dict[fields.EnvironmentName, EnvironmentKeys] = Field(
        {},
        description="Environments whose torch is not one of PyTorch's releases, by name. Each adds a channel for every "
        "package.",
    )
    packages: dict[str, PackageKeys] = Field(
        min_length=1,
        max_length=MAX_PACKAGES,
        description="The packages, by name. Each has `versions`, and may have any axis, setting or recipe key.",
    )
    exclude: tuple[Exclusion, ...] = Field((), description="A list of combinations to leave out.")


def matrix_schema() -> str:
    """Returns the JSON Schema for editors, whose YAML has numbers and booleans where ours has only text."""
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
