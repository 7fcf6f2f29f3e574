import pytest

from wheelyard.diagnose.blame import blame
from wheelyard.model.errors import CellError, MachineError, ProgramError

CLOSING = """
ninja: build stopped: subcommand failed.
Traceback (most recent call last):
  File "cpp_extension.py", line 1, in _run_ninja_build
subprocess.CalledProcessError: Command '['ninja', '-v']' returned non-zero exit status 1.
RuntimeError: Error compiling objects for extension
error: command 'g++' failed with exit code 1
"""


@pytest.mark.parametrize(
    "line",
    [
        "../src/a.cpp:3:10: fatal error: cudnn.h: No such file or directory",
        '../src/k.cu(12): error: identifier "x" is undefined',
        "nvcc fatal : Unsupported gpu architecture 'compute_70'",
        "/toolchain/bin/x86_64-conda-linux-gnu-ld: cannot find -lmpi: No such file or directory",
        "/toolchain/bin/x86_64-conda-linux-gnu-ld: final link failed: invalid operation",
        "ModuleNotFoundError: No module named 'psutil'",
        '../meson.build:3:14: ERROR: Dependency "mpi" not found',
        "ninja: error: 'csrc/a.cpp', needed by 'a.o', missing and no known rule to make it",
    ],
)
def test_the_first_real_error_is_found(line):
    before = "[1/2] g++ -Werror=format -c error.cpp\na.h:1:2: warning: error: is a word in this warning\n"
    error = blame(ProgramError("the build", before + line + CLOSING))
    assert (type(error), str(error)) == (CellError, f"the build failed: {line}")


def test_the_first_compiler_error_wins_and_colour_is_dropped():
    output = "\x1b[1ma.cpp:1:1: \x1b[31merror: \x1b[0mfirst\na.cpp:2:1: error: second\n"
    assert str(blame(ProgramError("it", output + CLOSING))) == "it failed: a.cpp:1:1: error: first"


def test_cmake_gives_its_reason_on_the_next_lines():
    output = "CMake Error at CMakeLists.txt:4 (find_package):\n  Could not find MPI\n\n-- Configuring incomplete"
    assert str(blame(ProgramError("it", output))).endswith("(find_package): Could not find MPI")


@pytest.mark.parametrize(
    "output",
    [
        "a.cpp:1:1: fatal error: error writing to /tmp/a.s: No space left on device",
        "error: the compiler ran out of memory on a.cu, even alone",
        "error: Failed to fetch: `<pypi mirror>/torch/`\n  Caused by: error sending request",
        "urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>",
        "CMake Error at download-eigen.cmake:163 (message):\n  Each download failed!",
        "error: failed to create directory `env`: Permission denied (os error 13)",
    ],
)
def test_a_fault_of_the_machine_is_not_the_cells(output):
    assert isinstance(blame(ProgramError("it", output + CLOSING)), MachineError)


@pytest.mark.parametrize(
    "harmless", ["no prebuilt wheel: Connection refused", "setup.py\nError: <urlopen error timed out>"]
)
def test_a_harmless_network_message_does_not_excuse_a_compile_error(harmless):
    assert isinstance(blame(ProgramError("it", f"{harmless}\na.cpp:1:1: error: wrong")), CellError)


def test_uv_names_the_requirement_that_it_could_not_build():
    output = "error: Failed to build `demo==1.0`\n  cause: The build backend returned an error\nhint: Build failures"
    assert "`demo==1.0` cause: The build backend" in str(blame(ProgramError("it", output)))
