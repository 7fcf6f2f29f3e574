import codecs
from pathlib import Path

import pytest
from support.commands import REPOSITORY, wheelyard, write_files

from wheelyard.config.matrix import read_matrix

CLEAN = """\
torch: ["2.10"]
cuda: ["12.8"]
python: ["3.12"]
arch: [aarch64]
gpus: ["8.0", "9.0"]
packages:
  flash-attn:
    versions: ["2.8.3"]
"""


def plan_of(content):
    Path("matrix.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return wheelyard("plan", "--json")


def errors_of(content):
    ran = plan_of(content)
    assert (ran.status, ran.stdout) == (2, "")
    return ran.stderr.splitlines()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(
            CLEAN.replace(old, new)
            for old, new in [
                ('"', ""),
                ('["2.10"]', "2.10"),
                ('["2.10"]', "[2.10.0, 2.10]"),
                ('["2.10"]', '">=2.10, <2.11"'),
                ('["2.10"]', "\n  - 2.10  # a comment"),
                ('"12.8"', "cu128"),
                ('"12.8"', "12.8.1"),
                ('"3.12"', "cp312"),
                ("aarch64", "ARM64"),
                ('"8.0", "9.0"', "sm_90, 80"),
                ('["8.0", "9.0"]', "8.0;9.0"),
                ('["8.0", "9.0"]', "8.0, 9.0"),
                ("flash-attn", "Flash_Attn"),
                ('["2.8.3"]', "v2.8.3"),
                ("\n", "\r\n"),
                ("packages:", "exclude:\nmirrors:\npackages:"),
                ('versions: ["2.8.3"]', "<<: {versions: 2.8.3}"),
                ('torch: ["2.10"]', "x-shared: &ours [2.10]\ntorch: *ours"),
            ]
        ),
        "---\n" + CLEAN,
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
    ],
)
def test_ordinary_spellings_mean_the_same(content):
    plan = plan_of(content).ok().json
    axes = {"package": "flash-attn", "version": "2.8.3", "cuda": "12.8", "torch": "2.10", "python": "3.12"}
    assert plan["cells"] == [axes | {"arch": "aarch64", "state": "missing", "reason": None, "prebuilt": None}]
    assert plan["jobs"][0]["gpus"] == ["8.0", "9.0"]


def test_all_problems_come_at_once_each_with_its_line():
    assert errors_of(
        "torch: [2.11,\n  2.3]\n"
        "pyton: 3.12\n"
        "cuda: {a: b}\n"
        "packages:\n"
        "  demo:\n"
        "    versions: [banana]\n"
        "    build_number: two\n"
        "    source: {gti: x}\n"
        "torch: 2.10\n"
    ) == [
        "error: matrix.yaml:2: there is no torch 2.3; choose from 2.4, 2.5, 2.6, 2.7, 2.8, 2.9, 2.10, 2.11, 2.12, "
        "2.13, 2.14, 2.15, 2.16",
        "error: matrix.yaml:3: unknown key 'pyton'; did you mean 'python'?",
        "error: matrix.yaml:4: cuda: expected a list, but found keys and values",
        "error: matrix.yaml:7: packages.demo.versions: 'banana' is not a version; write it like 2.8.3",
        "error: matrix.yaml:8: packages.demo.build_number: expected a whole number, but found 'two'",
        "error: matrix.yaml:9: unknown key 'gti'; did you mean 'git'?",
        "error: matrix.yaml:10: duplicate key 'torch', first on line 1; keep one",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["2.10"]', "2.1", ":1: there is no torch 2.1"),
        ('["2.10"]', ">=2.9", 'a range needs quotes, as in ">=2.9"'),
        ('["2.10"]', '"<2"', ":1: there is no torch <2"),
        ('["2.10"]', "[]", ":1: torch: the list is empty"),
        ('"12.8"', "12.7", ":2: there is no cuda 12.7"),
        ('"12.8"', "13", ":2: cuda: '13' is not a CUDA version"),
        ('"3.12"', "3.1", ":3: there is no python 3.1"),
        ("aarch64", "ppc64le", ":4: arch: 'ppc64le' is not a CPU arch"),
        ('"9.0"', "9.9", ":5: there is no gpus 9.9"),
        ('"9.0"', "H100", ":5: gpus: 'H100' is not a GPU target"),
        ("  flash-attn", "\tflash-attn", "YAML takes spaces, not tabs"),
        ("torch: ", "torch:\N{NO-BREAK SPACE}", "has a no-break space"),
        ("versions", "version", ":8: unknown key 'version'; did you mean 'versions'?"),
        ('    versions: ["2.8.3"]', "", ":7: packages.flash-attn.versions is missing"),
        ('python: ["3.12"]', "", ":7: flash-attn has no python"),
        ("packages:", "packages:\n  Flash_Attn: {versions: 1}", ":8: flash-attn is in the matrix already"),
        ("packages:", "exclude: [{package: nope}]\npackages:", ":6: nope is not among the packages"),
        ("packages:", "exclude: [{reason: no}]\npackages:", ":6: exclude: this would exclude everything"),
        ('["2.8.3"]', "1\n    source: {path: gone}", ":9: packages.flash-attn.source.path: there is no folder"),
        ('["2.8.3"]', "latest\n    source: {path: .}", "`versions` must name the version"),
        ('["2.8.3"]', "1\n    source: {git: x, subdirectory: ../up}", "is not a folder inside the source"),
        ('["2.8.3"]', "1\n    memory: 4", "write it with its unit"),
        ('["2.10"]', '">=2.10.1"', "write 2.10 for 2.10.1"),
        (
            '["2.10"]',
            "\N{LEFT DOUBLE QUOTATION MARK}2.10\N{RIGHT DOUBLE QUOTATION MARK}",
            ":1: this line has curly quotes",
        ),
        ('["2.10"]', '">=2.9,<2.11",', "take away the comma"),
        ('["12.8"]', "!=12.6", ":2: a range needs quotes"),
        ('["8.0", "9.0"]', "8.0 9.9", ":5: there is no gpus 9.9"),
        ("torch:", "```yaml\ntorch:", "Markdown fence"),
        ("torch:", "%YAML 1.3\n---\ntorch:", "unknown %YAML version"),
        ("packages:", "store: out\N{NO-BREAK SPACE}# here\npackages:", ":6: this line has a no-break space"),
        ("packages:", 'store: ""\npackages:', ":6: store is empty"),
        ("packages:", "store: s3:/bucket\npackages:", "is not a folder, github://OWNER/REPO or s3://"),
        ("packages:", "url: https://[host]/x\npackages:", ":6: url: this is not a URL"),
        ("packages:", "exclude: [{torch: 2.1}]\npackages:", ":6: there is no torch 2.1"),
        ("packages:", "exclude: [{torch: 2.10, arch: }]\npackages:", ":6: exclude: arch is blank"),
        ('["2.8.3"]', "1\n    source: {path: ~nobody-here}", "there is no folder"),
        ('["2.8.3"]', "1\n    source: {git: x, ref: v{version}}", "a value with braces needs quotes"),
        ('["2.8.3"]', "1\n    install: flash-attn>=1", "more than a name and its extras"),
        ('["2.8.3"]', "1\n    requires: a @ https://me:pw@example.invalid/a.whl", "put it in .netrc"),
    ],
)
def test_a_mistake_is_named(old, new, message):
    (error,) = errors_of(CLEAN.replace(old, new))
    assert message in error


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "packages is missing"),
        ("- a\n", "expected keys and values, but found a list"),
        (b"torch: \xe9\n", "is not UTF-8"),
        ("a: " + "[" * 5000, "nested over"),
        ("#" * 300_000, "the limit for a matrix"),
        ("a: &a [*a]", "its aliases expand"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}x]\n" for n in range(9)),
            "aliases expand",
        ),
        ("packages:\n" + "".join(f"  p{n}: {{versions: 1}}\n" for n in range(1001)), "over 1,000 entries"),
    ],
    ids=["empty", "list", "latin-1", "deep", "large", "circle", "bomb", "wide"],
)
def test_a_file_that_is_no_matrix_is_refused(content, message):
    assert message in errors_of(content)[0]


def test_a_missing_matrix_points_to_init():
    ran = wheelyard("plan")
    assert ran.status == 2
    assert "wheelyard init" in ran.stderr


def test_relative_paths_start_at_the_matrix_file(tmp_path):
    matrix = "store: out\ntorch: 2.11\npython: 3.12\npackages: {mine: {versions: 1.0, source: {path: ../code}}}"
    write_files(tmp_path, {"conf é/matrix.yaml": matrix, "code/setup.py": ""})
    read = read_matrix(Path("conf é/matrix.yaml"))
    assert read.locations.store == str(tmp_path / "conf é/out")
    assert read.packages[0].rules.source.path == str(tmp_path / "code")


def test_init_writes_a_matrix_that_works_and_never_overwrites():
    wheelyard("init").ok()
    (cell,) = wheelyard("plan", "--json").ok().json["cells"]
    assert (cell["package"], cell["version"], cell["state"]) == ("transformer-engine", "2.12.0", "missing")
    Path("matrix.yaml").write_text("mine")
    assert wheelyard("init").status == 2
    assert Path("matrix.yaml").read_text() == "mine"


def test_the_repository_matrix_is_valid():
    assert "flash-attn" in [package.name for package in read_matrix(REPOSITORY / "matrix.yaml").packages]


def test_flags_on_one_line_are_split_as_a_shell_would():
    (recipe,) = plan_of(CLEAN + "    nvcc_flags: -O3 '-DA=b c' -Wl,-z,now").ok().json["recipes"].values()
    assert recipe["nvcc_flags"] == ["-O3", "-DA=b c", "-Wl,-z,now"]


@pytest.mark.parametrize(
    ("written", "read"), [('""', "excluded by the matrix"), (r'"\ud83d\ude00"', "\N{GRINNING FACE}")]
)
def test_an_exclusion_holds_whatever_its_reason(written, read):
    (skip,) = plan_of(f"{CLEAN}exclude: [{{torch: 2.10, reason: {written}}}]").ok().json["skipped"]
    assert skip["reason"] == read
