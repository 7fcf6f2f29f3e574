"""Lets a probe compile the host pass of its CUDA files, and not their device code.

The builder gives nvcc a cicc that makes nothing. The host functions of the kernels are then missing, so each link gets
stand-ins for them.
"""

import os
import re
import subprocess
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from .arguments import Command
from .compiling import pretend
from .state import Settings
from .supervisor import compiler_words

EMPTY_CICC = """\
#!/bin/sh
while [ $# -gt 1 ]; do
    case "$1" in
        --stub_file_name | --gen_c_file_name | --gen_device_file_name) : >"$2" ;;
        -o) printf '.version 7.0\\n.target sm_52\\n.address_size 64\\n' >"$2" ;;
    esac
    shift
done
"""
_UNDEFINED = re.compile(rb"undefined reference to [`']([\w.$]+)'")
# These symbols are not kernels. A missing one is a fault of the build, which the import check must find.
_NO_KERNEL = re.compile(
    r"main$|_?Py|_Z[A-Z]{0,5}\d+(at|c10d?|torch|caffe2|pybind11)[\dI]|(cu|nv)[A-Z]|(cuda|cublas|cudnn|nccl)(Lt)?[A-Z]"
)


def is_left_out(label: str, settings: Settings) -> bool:
    """A CUDA file that is the same with every torch can show nothing about this one. A recipe may name others."""
    is_without_torch = settings.torch_free_kernels and label in settings.original_files()
    return is_without_torch or any(fnmatchcase(label, pattern) for pattern in settings.probe_exclude)


def leave_out(command: Command, settings: Settings) -> None:
    """Writes an empty object."""
    pretend(command)
    _assemble("", command.output or "a.out", settings)


def with_stand_ins(link: Command, settings: Settings) -> Command:
    """Adds to a link an empty function for each kernel that a trial link finds missing."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["-o", f"{folder}/trial", "-Xlinker", "--no-demangle"]
        options += ["-Xlinker", "--allow-shlib-undefined", "-Xlinker", "--export-dynamic"]
        words = compiler_words(link.without("-o").plus(*options), settings.workspace, settings)
        # It is linked as a program. The link of a library would stop at the first static kernel whose address is taken.
        words = [word for word in words if word not in {"-shared", "--shared"}]
        errors = subprocess.run(words, capture_output=True, env={**os.environ, "LC_ALL": "C"}, check=False).stderr
    undefined = {name.decode() for name in _UNDEFINED.findall(errors)}
    names = sorted(name for name in undefined if not _NO_KERNEL.match(name))
    if not names:
        return link
    descriptor, path = tempfile.mkstemp(".stand-ins", dir=Path(settings.workspace, "tmp"))
    os.close(descriptor)
    stand_ins = (f".weak {name}\n.hidden {name}\n.type {name}, %function\n{name}: ret\n" for name in names)
    _assemble("".join(stand_ins), path, settings)
    return link.plus("-Xlinker", path)


def run_naming_launcher(nvcc_words: list[str], settings: Settings) -> int:
    """Runs nvcc, and puts the launcher in place of the real g++ in its verbose output. Returns its exit status.

    CMake links CUDA code with the g++ that it reads there, and those links need stand-ins too.
    """
    real_name = re.escape(os.fsencode(Path(settings.compilers["g++"]).name))
    launcher = os.fsencode(f'"{settings.workspace}/bin"/g++')
    done = subprocess.run(nvcc_words, stderr=subprocess.PIPE, check=False)
    sys.stderr.buffer.write(re.sub(rb'(?m)(?<=^#\$ )"[^"\n]*"/' + real_name, lambda match: launcher, done.stderr))
    return done.returncode


def _assemble(text: str, output: str, settings: Settings) -> None:
    subprocess.run([f"{settings.workspace}/bin/as", "--noexecstack", "-o", output], input=text.encode(), check=True)
