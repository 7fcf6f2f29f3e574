"""The keys of recipe.yaml, which a package in the matrix can also have."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from wheelyard.config import fields
from wheelyard.config.fields import Keys
from wheelyard.model.axes import AXIS_PARSERS
from wheelyard.model.choices import Selection
from wheelyard.model.sources import FolderSource, GitSource, Source, without_credentials

_NO = {"false", "no", "off"}
_YES = {"true", "yes", "on"}


def _count(value: Any) -> Any:
    word = str(value).lower()
    return 1 if word in _YES else 0 if word in _NO else value


_Units = Annotated[int, Field(ge=0, le=64), BeforeValidator(_count, json_schema_input_type=bool | int)]


def _repository(text: str, info: ValidationInfo) -> str:
    is_remote = ":" in text.partition("/")[0]
    return text.removeprefix("git+") if is_remote else str(fields.beside_file(text, info))


class SourceKeys(Keys):
    path: fields.Folder | None = Field(None, description="A folder on this machine.")
    git: Annotated[str, AfterValidator(_repository)] | None = Field(None, description="A repository's URL or path.")
    wheels: fields.Url | None = Field(None, description="A vendor's simple index, whose wheels are listed as they are.")
    copied: bool = Field(False, alias="copy", description="Put the vendor's files in the store, and do not link.")
    ref: str = Field("HEAD", description="A tag, branch or commit. `{version}` stands for the version.")
    subdirectory: fields.Subdirectory = Field("", description="The project's folder inside the whole source.")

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

    def for_version(self, version: str) -> Source:
        if self.git:
            return GitSource(self.git, self.ref.replace("{version}", version), self.subdirectory)
        return FolderSource(str(self.path), self.subdirectory)


class BeforeImport(Keys):
    torch: bool | None = Field(None, description="Whether `import torch` must come first. Default: true.")
    env: fields.Variables = Field({}, description="Variables to set. `{site}` stands for site-packages.")


class RecipeKeys(Keys):
    """What a recipe, one of its rules, or a package in the matrix can set."""

    skip: Annotated[str, AfterValidator(lambda text: "" if text.lower() in _NO else text)] | None = Field(
        None, description="Why this cannot be built. `false` lifts an earlier skip."
    )
    label: bool | None = Field(None, description="Whether the version gets the channel's label. Default: true.")
    env: fields.Variables = Field({}, description="Variables for the build. `{site}` stands for site-packages.")
    cxx_flags: fields.Flags = Field((), description="Added to every C and C++ compile.")
    nvcc_flags: fields.Flags = Field((), description="Added to every nvcc compile.")
    config_settings: dict[str, str] = Field({}, description="Passed to the build backend.")
    build_requires: fields.Requirements = Field((), description="More build requirements, from PyPI.")
    conda_requires: fields.PublicWords = Field((), description="More build requirements, from conda-forge.")
    patches: fields.Files = Field((), description="Applied at the top of the source, as by `git apply`.")
    unity: _Units | None = Field(
        None, description="Compile each extension's C++ files as this many units. `true` is 1."
    )
    debug: bool | None = Field(None, description="Keep the debug and line information that the package asks for.")
    assume_gpu: bool | None = Field(None, description="Make torch tell the build that there is a GPU.")
    kernels: bool | None = Field(
        None, description="Whether the wheel has GPU code. Default: if the source has `.cu` files."
    )
    supported_gpus: fields.GpuRange | None = Field(None, description="The GPU targets that it can build, as a range.")
    memory: fields.Size | None = Field(None, description="What the compiler needs for the heaviest file.")
    cpu_hours: float | None = Field(None, gt=0, le=1000, description="What compiling takes, for one GPU target.")
    requires: fields.Requirements = Field((), description="Run-time requirements to add to the wheel.")
    pure_sdists: fields.Words = Field((), description="Requirements that have no wheel and need no compiler.")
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
    distribution: fields.Name | None = Field(None, description="The distribution that is built. Default: the package.")
    install: fields.NameWithExtras | None = Field(
        None, description="What users ask pip for. Default: the distribution."
    )
    source: SourceKeys | None = Field(None, description="Default: the sdist on PyPI.")
    rules: tuple[Rule, ...] = Field((), description="Keys that hold only for some cells, applied in order.")
