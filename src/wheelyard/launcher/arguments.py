"""Parses a gcc or nvcc command line."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".C")
DEPENDENCY_FLAGS = (
    "-MD",
    "-MMD",
    "--generate-dependencies-with-compile",
    "--generate-nonsystem-dependencies-with-compile",
)
OUTPUT_FLAGS = ("-o", "-MF", "-MT", "-MQ", "-MP", *DEPENDENCY_FLAGS)
_SOURCE_SUFFIXES = (*CXX_SUFFIXES, ".c", ".cu")

# The options whose value we look at, under every spelling, with the spelling that we keep.
_COMMON = ["-o", "-I", "-D", "-U", "-L", "-l", "-x", "-MF", "-MT", "-include", "-isystem", "-Xlinker", "-std"]
_GCC = ["-MQ", "-idirafter", "-imacros", "-iquote"]
_NVCC = {
    "--output-file": "-o",
    "--include-path": "-I",
    "--pre-include": "-include",
    "--system-include": "-isystem",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
    "--std": "-std",
    "--x": "-x",
    "--compiler-bindir": "-ccbin",
    "--compiler-options": "-Xcompiler",
    "--linker-options": "-Xlinker",
    "--ptxas-options": "-Xptxas",
    "--generate-code": "-gencode",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--threads": "-t",
    "--options-file": "-optf",
    "-Xcudafe": "-Xcudafe",
    "-Xcicc": "-Xcicc",
    "-Xfatbin": "-Xfatbin",
    "-Xnvlink": "-Xnvlink",
}
_GCC_VALUED = {name: name for name in _COMMON + _GCC} | {"--std": "-std", "--output": "-o", "--language": "-x"}
_NVCC_VALUED = {name: name for name in [*_COMMON, *_NVCC.values()]} | _NVCC
# All others whose value can be the next word. That word is no input file.
_OTHER_GCC_VALUED = frozenset({
    "-A", "-B", "-F", "-J", "-R", "-T", "-Tbss", "-Tdata", "-Ttext", "-Xassembler", "-Xpreprocessor", "-aux-info",
    "-dumpbase", "-dumpbase-ext", "-dumpdir", "-e", "-h", "-imultiarch", "-imultilib", "-iprefix", "-isysroot",
    "-iwithprefix", "-iwithprefixbefore", "-specs", "-u", "-wrapper", "-z", "--assert", "--define-macro", "--dump",
    "--dumpbase", "--dumpbase-ext", "--dumpdir", "--entry", "--for-assembler", "--for-linker", "--force-link",
    "--imacros", "--include", "--include-directory", "--include-directory-after", "--include-prefix",
    "--include-with-prefix", "--include-with-prefix-after", "--include-with-prefix-before", "--library-directory",
    "--machine", "--output-pch", "--param", "--prefix", "--specs", "--sysroot", "--undefine-macro",
})  # fmt: skip
_OTHER_NVCC_VALUED = frozenset({
    "--Ofast-compile", "-Ofc", "--archive-options", "-Xarchive", "--archiver-binary", "-arbin", "--brief-diagnostics",
    "-brief-diag", "--define-macro", "--dependency-drive-prefix", "-ddp", "--drive-prefix", "-dp", "--entries", "-e",
    "--host-linker-script", "-hls", "--input-drive-prefix", "-idp", "--jump-table-density", "-jtd",
    "--libdevice-directory", "-ldir", "--library", "--library-path", "--machine", "-m", "--nvlink-options",
    "--optimization-info", "-opt-info", "--optimize", "-O", "--output-directory", "-odir", "--relocatable-device-code",
    "-rdc", "--target-directory", "-target-dir", "--undefine-macro",
    *(dashes + name for dashes in ("-", "--") for name in (
        "Werror", "compress-mode", "cudadevrt", "cudart", "default-stream", "device-entity-has-hidden-visibility",
        "device-stack-protector", "diag-error", "diag-suppress", "diag-warn", "dopt", "fdevice-time-trace", "fmad",
        "frandom-seed", "ftemplate-backtrace-limit", "ftemplate-depth", "ftz", "keep-dir", "maxrregcount", "prec-div",
        "prec-sqrt", "run-args", "sanitize", "split-compile", "split-compile-extended", "static-global-template-stub",
        "time",
    )),
})  # fmt: skip
# Not -l: nvcc has options of its own that start with it, such as -lineinfo and -lib.
_ATTACHED_VALUE_PREFIXES = ("-isystem", "-I", "-D", "-U", "-L")
_COMPILE_ONLY = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"}
_NO_OBJECT = {"-E", "-S", "-M", "-MM", "-fsyntax-only", "-ptx", "--ptx", "-cubin", "--cubin", "-fatbin", "--fatbin"}


class Argument(NamedTuple):
    """An option and its value. An input file is a value with an empty name."""

    name: str
    value: str | None = None

    def words(self) -> list[str]:
        if self.value is None:
            return [self.name]
        if self.name == "-std":
            return [f"-std={self.value}"]
        if self.name in {"", "-I", "-D", "-U", "-L", "-l"}:
            return [self.name + self.value]
        return [self.name, self.value]


@dataclass(frozen=True)
class Command:
    tool: str
    arguments: tuple[Argument, ...]

    @classmethod
    def parse(cls, tool: str, words: Iterable[str]) -> "Command":
        return cls(tool, tuple(_parse(tool, iter(words))))

    @property
    def is_cuda(self) -> bool:
        return self.tool == "nvcc"

    @property
    def inputs(self) -> list[str]:
        return self.values("")

    @property
    def sources(self) -> list[str]:
        return [name for name in self.inputs if name.endswith(_SOURCE_SUFFIXES)]

    @property
    def output(self) -> str | None:
        return next(reversed(self.values("-o")), None)

    @property
    def compiles_only(self) -> bool:
        return self.has(*_COMPILE_ONLY)

    @property
    def makes_code(self) -> bool:
        """Returns whether it makes host code, which `--version`, preprocessing and device-only output do not."""
        return any(Path(name).suffix for name in self.inputs) and not self.has(*_NO_OBJECT)

    def has(self, *names: str) -> bool:
        return any(argument.name in names for argument in self.arguments)

    def values(self, name: str) -> list[str]:
        return [value for key, value in self.arguments if key == name and value is not None]

    def without(self, *names: str) -> "Command":
        return self.using(argument for argument in self.arguments if argument.name not in names)

    def without_argument(self, unwanted: Argument) -> "Command":
        return self.using(argument for argument in self.arguments if argument != unwanted)

    def plus(self, *words: str) -> "Command":
        return self.using([*self.arguments, *_parse(self.tool, iter(words))])

    def using(self, arguments: Iterable[Argument]) -> "Command":
        return replace(self, arguments=tuple(arguments))

    def words(self) -> list[str]:
        return [word for argument in self.arguments for word in argument.words()]


def _parse(tool: str, words: Iterator[str]) -> Iterator[Argument]:
    for word in words:
        argument = _next_argument(tool == "nvcc", word, words)
        if argument.name in {"-optf", "@"} and argument.value:
            # Read here, so that the flags in a response file are rewritten and hashed like the rest.
            yield from _parse(tool, iter(shlex.split(Path(argument.value).read_text(encoding="utf-8"))))
        else:
            yield argument


def _next_argument(is_nvcc: bool, word: str, rest: Iterator[str]) -> Argument:
    if word.startswith("@"):
        return Argument("@", word[1:])
    if not word.startswith("-"):
        return Argument("", word)
    valued = _NVCC_VALUED if is_nvcc else _GCC_VALUED
    name, equals, value = word.partition("=")
    # To gcc, -I=DIR is a folder under the sysroot.
    if name in valued and (is_nvcc or not equals or name.startswith(("--", "-std"))):
        return Argument(valued[name], value if equals else next(rest, None))
    if is_nvcc and word in _OTHER_NVCC_VALUED:
        return Argument(f"{word}={next(rest, '')}")
    if not is_nvcc and word in _OTHER_GCC_VALUED:
        return Argument(word, next(rest, None))
    if is_nvcc and word.startswith("-t") and word[2:].isdigit():
        return Argument("-t", word[2:])
    for prefix in _ATTACHED_VALUE_PREFIXES:
        if word.startswith(prefix):
            return Argument(prefix, word.removeprefix(prefix))
    return Argument(word)
