"""The field types that the matrix and recipes share, with their validators."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from wheelyard.jobs.prebuilt import parse_source
from wheelyard.jobs.recipes import DROP, VERSION
from wheelyard.model.axes import (
    LATEST,
    NO_TORCH,
    is_range,
    parse_arch,
    parse_choice,
    parse_cuda,
    parse_environment,
    parse_package,
    parse_python,
    parse_torch,
    parse_torch_or_none,
    parse_version,
)
from wheelyard.model.cpus import parse_cpu_level
from wheelyard.model.gpus import parse_gpus
from wheelyard.model.text import parse_duration, parse_size
from wheelyard.model.urls import parse_url, without_credentials
from wheelyard.system.files import absolute

Name = Annotated[str, AfterValidator(parse_package)]
Url = Annotated[str, AfterValidator(parse_url)]
Size = Annotated[int, BeforeValidator(lambda value: parse_size(str(value)), json_schema_input_type=str)]
Duration = Annotated[float, BeforeValidator(lambda value: parse_duration(str(value)), json_schema_input_type=str)]


class Keys(BaseModel):
    """A YAML mapping with known keys. A key that is left empty counts as not given."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):  # an unknown key stays even if it is empty, so that it is reported
            return {key: value for key, value in data.items() if value is not None or key not in cls.names()}
        return {} if data is None else data


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_flags(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def as_values(value: Any) -> Any:
    """Returns one value as a list, and splits text such as `2.10, 2.11`, which is a list without its brackets."""
    if isinstance(value, str) and not is_range(value.strip()):
        return [part for part in re.split(r"\s*[,;]\s*", value.strip()) if part]
    return _as_list(value)


def _not_empty(values: tuple[str, ...]) -> tuple[str, ...]:
    if not values:
        raise ValueError("the list is empty; give a value, or leave the key out")
    return values


def _choice(parse: Callable[[str], str], latest: bool = False) -> AfterValidator:
    """Returns a validator that accepts a value, a range or, if `latest` is set, the word `latest`."""

    def validate(text: str) -> str:
        if latest and text.strip().lower() == LATEST:
            return LATEST
        return parse_choice(text, parse)

    return AfterValidator(validate)


def _requirement(text: str) -> str:
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a requirement; write it like einops or numpy>=2") from None


def _none_alone(torches: tuple[str, ...]) -> tuple[str, ...]:
    if NO_TORCH in torches and set(torches) != {NO_TORCH}:
        raise ValueError(
            "`none` is for a package that links no torch, so it stands alone; its wheel serves every torch"
        )
    return torches


def _overrides(texts: dict[str, str]) -> dict[str, str]:
    return {project: _override(project, text.strip()) for project, text in texts.items()}


def _override(project: str, text: str) -> str:
    """Returns a full requirement, or DROP. A bare range or version applies to `project`."""
    if text.lower() in {DROP, "none", "false", ""}:
        return DROP
    if is_range(text):
        text = f"{project}{text}"
    elif text[0].isdigit():
        text = f"{project}=={text}"
    return _public(_requirement(text))


def _public(text: str) -> str:
    if without_credentials(text) != text:
        raise ValueError("a password here would be published; put it in .netrc")
    return text


def _name_with_extras(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+(\[[\w.,-]+\])?", text):
        raise ValueError(f"{text!r} is more than a name and its extras; write it like name[extra]")
    return text


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"{name!r} is not the name of a variable")
    return name


def _with_version(text: str) -> str:
    try:
        Requirement(text.replace(VERSION, "1"))
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a requirement; write it like core=={VERSION}") from None
    return text


def _digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}", text.lower()):
        raise ValueError(f"{text!r} is not a source's digest; `wheelyard check-ptx` prints it, and so does a build")
    return text.lower()


def _module(name: str) -> str:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"{name!r} is not the name of a module")
    return name


def beside_file(text: str, info: ValidationInfo) -> Path:
    """Resolves a path against the folder of the YAML file that holds it."""
    assert info.context
    return absolute(text, info.context["folder"])


def _folder(text: str, info: ValidationInfo) -> str:
    path = beside_file(text, info)
    if not path.is_dir():
        raise ValueError(f"there is no folder {path}")
    return str(path)


def _file(text: str, info: ValidationInfo) -> str:
    path = beside_file(text, info)
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return str(path)


def _environment_name(text: str) -> str:
    if parse_environment(text) != text:
        raise ValueError(f"{text!r} cannot name an environment; write it in lower case, and not as `none`")
    return text


def _subdirectory(text: str) -> str:
    if Path(text).is_absolute() or ".." in Path(text).parts:
        raise ValueError(f"{text!r} is not a folder inside the source")
    return "/".join(Path(text).parts)


def _gpu_entry(text: str) -> str:
    """Validates one entry of a list, so that a problem gets its own line. An entry may name several targets."""
    return ",".join(parse_gpus(text))


def _merged_gpus(entries: tuple[str, ...]) -> tuple[str, ...]:
    return parse_gpus(",".join(entries))


_Public = AfterValidator(_public)
_OneOrMany = BeforeValidator(_as_list)
_Values = BeforeValidator(as_values)
_NotEmpty = AfterValidator(_not_empty)

Folder = Annotated[str, AfterValidator(_folder)]
File = Annotated[str, AfterValidator(_file)]
EnvironmentName = Annotated[str, AfterValidator(_environment_name)]
Subdirectory = Annotated[str, AfterValidator(_subdirectory)]
Variables = dict[Annotated[str, AfterValidator(_variable)], str]
OneRequirement = Annotated[str, AfterValidator(_requirement), _Public]
NameWithExtras = Annotated[str, AfterValidator(_requirement), AfterValidator(_name_with_extras)]
Overrides = Annotated[dict[Name, str], AfterValidator(_overrides)]
CpuLevel = Annotated[str, AfterValidator(parse_cpu_level)]
GpuRange = Annotated[str, _choice(parse_version)]

Words = Annotated[tuple[str, ...], _OneOrMany]
Flags = Annotated[tuple[str, ...], BeforeValidator(_as_flags)]
PublicWords = Annotated[tuple[Annotated[str, _Public], ...], _OneOrMany]
Urls = Annotated[tuple[Url, ...], _OneOrMany]
Paths = Annotated[tuple[File, ...], _OneOrMany]
Requirements = Annotated[tuple[OneRequirement, ...], _OneOrMany]
VersionedRequirements = Annotated[tuple[Annotated[str, AfterValidator(_with_version)], ...], _OneOrMany]
Modules = Annotated[tuple[Annotated[str, AfterValidator(_module)], ...], _Values]
Digests = Annotated[tuple[Annotated[str, AfterValidator(_digest)], ...], _Values]
Names = Annotated[tuple[Name, ...], _Values, _NotEmpty]
EnvironmentNames = Annotated[tuple[Annotated[str, AfterValidator(parse_environment)], ...], _Values, _NotEmpty]
Archs = Annotated[tuple[Annotated[str, AfterValidator(parse_arch)], ...], _Values, _NotEmpty]
Cudas = Annotated[tuple[Annotated[str, _choice(parse_cuda)], ...], _Values, _NotEmpty]
Pythons = Annotated[tuple[Annotated[str, _choice(parse_python)], ...], _Values, _NotEmpty]
Torches = Annotated[tuple[Annotated[str, _choice(parse_torch_or_none)], ...], _Values, _NotEmpty]
Versions = Annotated[tuple[Annotated[str, _choice(parse_version)], ...], _Values, _NotEmpty]
ExactVersions = Annotated[tuple[Annotated[str, AfterValidator(parse_version)], ...], _Values, _NotEmpty]
ExactCudas = Annotated[tuple[Annotated[str, AfterValidator(parse_cuda)], ...], _Values, _NotEmpty]
TorchesOrLatest = Annotated[
    tuple[Annotated[str, _choice(parse_torch_or_none, latest=True)], ...],
    _Values,
    _NotEmpty,
    AfterValidator(_none_alone),
]
VersionsOrLatest = Annotated[tuple[Annotated[str, _choice(parse_version, latest=True)], ...], _Values, _NotEmpty]
Gpus = Annotated[
    tuple[Annotated[str, AfterValidator(_gpu_entry)], ...], _OneOrMany, _NotEmpty, AfterValidator(_merged_gpus)
]
Torch = Annotated[str, AfterValidator(parse_torch)]
Address = Annotated[str, Field(pattern=r"^(https?|file)://")]  # unlike a Url, it keeps its placeholders and last slash
PrebuiltSources = Annotated[tuple[Annotated[str, AfterValidator(parse_source)], ...], BeforeValidator(_as_list)]
