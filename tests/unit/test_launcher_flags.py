import json
import shlex
from pathlib import Path

import pytest
from support.commands import write_files
from support.launchers import settings_in

from wheelyard.launcher import unity
from wheelyard.launcher.arguments import Command
from wheelyard.launcher.flags import for_linking, rewrite


@pytest.fixture
def rewritten(tmp_path):
    def rewritten(line, **changes):
        tool, *words = shlex.split(line)
        return " ".join(rewrite(Command.parse(tool, words), settings_in(tmp_path, **changes)).words())

    return rewritten


def gencode(*names):
    return " ".join(f"-gencode arch=compute_{name.rpartition('_')[2]},code={name}" for name in names)


@pytest.mark.parametrize(
    ("own", "wanted", "expected"),
    [
        ("", ["90"], ["sm_90"]),
        (gencode("sm_75", "sm_80"), ["90", "120+PTX"], ["sm_90", "sm_120", "compute_120"]),
        ("-gencode=arch=compute_80,code=[sm_80,compute_80] -arch=native", ["90a", "100f"], ["sm_90a", "sm_100f"]),
        ("--generate-code=arch=compute_70,code=sm_70 --gpu-architecture sm_70", ["80"], ["sm_80"]),
        (gencode("sm_80", "sm_90a"), ["80", "90", "120"], ["sm_80", "sm_90a", "sm_120"]),
        (gencode("sm_80", "sm_90a"), ["80"], ["sm_80"]),
        ("-arch=sm_90a", ["80", "90"], ["sm_90a"]),
        ("-arch=sm_90a", ["80"], ["sm_90a"]),
        (gencode("sm_100f"), ["90", "100", "103", "120"], ["sm_100f", "sm_103f"]),
        ("-arch=sm_90a", ["90a+PTX"], ["sm_90a", "compute_90a"]),
        ("-arch=sm_89", ["80", "90"], ["sm_80", "sm_90", "sm_89"]),
        (gencode("sm_80", "sm_89"), ["80", "90"], ["sm_80", "sm_90"]),
        (gencode("sm_80", "sm_100a"), ["100"], ["sm_100a", "sm_100"]),
        (gencode("sm_80", "sm_90a"), ["90+PTX"], ["sm_90a", "compute_90"]),
        ("-arch=sm_80 -dlto", ["90"], ["sm_90"]),
    ],
)
def test_the_matrix_decides_the_gpu_targets(rewritten, own, wanted, expected):
    assert rewritten(f"nvcc -c a.cu {own}", gpus=wanted) == f"-c a.cu {gencode(*expected)}"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("g++ -std=c++17", "-std=c++20"),
        ("g++ -std=gnu++1z", "-std=gnu++20"),
        ("g++ -std=c++98", "-std=c++20"),
        ("g++ -std=c++23 -std=c++2b", "-std=c++23 -std=c++2b"),
        ("gcc -std=c11", "-std=c11"),
        ("nvcc --std c++14 -Xcompiler -O2,-std=c++14", "-std=c++20 -Xcompiler -O2,-std=c++20"),
        ("g++ -march=native -mtune=native -mavx2 -march=x86-64-v2", "-mavx2 -march=x86-64-v2"),
        ("nvcc -Xcompiler=-fPIC,-march=native --compiler-options \"'-march=native'\"", "-Xcompiler -fPIC"),
        ("g++ -g -g3 -ggdb -gdwarf-4 -O3", "-O3"),
        ("g++ -Wl,--emit-relocs -Wl,-z,now,--emit-relocs -Xlinker --emit-relocs", "-Wl,-z,now"),
        ("nvcc -lineinfo -G --generate-line-info --use_fast_math", "--use_fast_math"),
        ("nvcc --threads 4 -t8 --threads=2 -ccbin /usr/bin/gcc -O3", "-O3"),
        ("g++ -D FLAG=-g -DNAME=-march=native -lm", "-DFLAG=-g -DNAME=-march=native -lm"),
    ],
)
def test_flags(rewritten, line, expected):
    assert rewritten(line, cxx_standard=20, gpus=[]) == expected


def test_debug_information_stays_when_asked_for(rewritten):
    assert rewritten("nvcc -g -lineinfo -Xcompiler -march=native", debug=True, gpus=[]) == "-g -lineinfo"


@pytest.mark.parametrize("option", ["-B", "--sysroot", "-isysroot", "-iprefix", "-specs", "--an-unknown-one"])
def test_a_unity_build_keeps_the_value_of_each_option(option, tmp_path):
    write_files(tmp_path, {"state/sources.json": '["a.cpp"]'})
    unity.defer(Command.parse("g++", ["-c", option, "the/value", "src/a.cpp", "-o", "a.o"]), settings_in(tmp_path))
    assert json.loads(Path("a.o").read_text().partition("\n")[2])["words"] == ["-c", option, "the/value"]


def test_a_folder_under_the_sysroot_stays_there(rewritten):
    assert rewritten("g++ -I=/include --sysroot=/root") == "-I=/include --sysroot=/root"


def test_a_response_file_is_rewritten_like_the_rest(rewritten, tmp_path):
    (tmp_path / "flags.rsp").write_text('-march=native "-DA=b c"')
    assert rewritten("g++ @flags.rsp") == "-DA=b c"
    assert rewritten("nvcc --options-file flags.rsp", gpus=[]) == "-DA=b c"


def test_paths_do_not_depend_on_the_python_or_the_workspace(rewritten, tmp_path, monkeypatch):
    (tmp_path / "src/build").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "src/build")
    line = f"g++ -I/envs/3.12/include -isystem/envs/3.12/include/x -I/envs/3.12/includes {tmp_path}/src/a.cpp"
    assert rewritten(line, aliases=[["/envs/3.12/include", "python-include"]]) == (
        "-I../../python-include -isystem ../../python-include/x -I/envs/3.12/includes ../../src/a.cpp"
    )


def test_mesons_include_folder_has_one_name_for_every_python(rewritten, tmp_path):
    folder = tmp_path / "pkg/ops.cpython-312-x86_64-linux-gnu.so.p"
    folder.mkdir(parents=True)
    for _ in ("the first file", "the second"):
        assert rewritten(f"g++ -Ipkg/{folder.name} a.cpp") == "-Ipkg/ops.any-python.p a.cpp"
    assert (tmp_path / "pkg/ops.any-python.p").resolve() == folder


def test_a_library_is_stripped_and_keeps_only_relative_rpaths(tmp_path):
    link = Command.parse("g++", ["-shared", "a.o", "-Wl,-rpath,/here", "-Wl,-R/here", "-Wl,-rpath,$ORIGIN/lib"])
    assert for_linking(link, settings_in(tmp_path)).words() == [
        *("-shared", "a.o", "-Wl,-rpath,$ORIGIN/lib"),
        *("-Xlinker", "--strip-all"),
    ]
