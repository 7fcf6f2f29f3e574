"""What `init --from` makes of all that a file says about its torch, CUDA and Python."""

import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support.commands import git_repository, wheelyard, write_files
from support.environments import main_index_variables
from support.wheels import sdist_bytes, write_wheel

FILES = Path(__file__).with_name("dependency_files")
CUDA_SETUP = {"setup.py": "from torch.utils.cpp_extension import CUDAExtension"}
HOST = "http://127.0.0.1:1"
PROJECT = '[project]\nname = "app"\nversion = "1"\n'


@pytest.fixture(autouse=True)
def _index(index, monkeypatch):
    for name, value in main_index_variables(index.url).items():
        monkeypatch.setenv(name, value)
    index.add("kernels-1.0.tar.gz", sdist_bytes("kernels-1.0", CUDA_SETUP))
    for name, requires in [
        ("server-1.0", "torch==2.6.0"),
        ("server-2.0", "torch==2.8.0"),
        ("torch-2.7.0", "triton==3.3.0"),
        ("torch-2.8.0", "triton==3.4.0"),
    ]:
        wheel = write_wheel("w", f"{name}-py3-none-any.whl", requires=[requires])
        index.add(wheel.name, wheel.read_bytes())


def init(name, text=None, *options):
    write_files(".", {} if text is None else {name: text})
    return wheelyard("init", "--from", name, *options)


def matrix():
    return YAML(typ="safe").load(Path("matrix.yaml"))


def axes():
    return " / ".join(" ".join(matrix()[axis]) for axis in ("torch", "cuda", "python"))


@pytest.mark.parametrize(
    ("file", "expected", "packages", "clue"),
    [
        ("torch-range-and-cuda-index/pyproject.toml", "2.11 / 12.8 / 3.12", "causal-conv1d", "torch's index for cu128"),
        ("torch-in-wheel-label/requirements.txt", "2.10 / 12.8 / 3.12", "flash-attn", "2.8.3+cu128torch2.10"),
        ("url-three-part-label/requirements.txt", "2.9 / 12.8 / 3.11", "flash-attn", "wheel for cp311"),
        ("torch-in-companion-pin/requirements.txt", "2.6 / 12.4 / 3.12", "causal-conv1d", "torchvision==0.21.0+cu124"),
        ("extra-marker/pyproject.toml", "2.10 / 12.8 / 3.12", "torch-scatter causal-conv1d", "torch==2.10.0"),
        ("hatch-requirements/pyproject.toml", "2.10 / 12.8 / 3.12", "causal-conv1d", "base.txt:1"),
        ("conda/environment.yml", "2.6 / 12.4 / 3.11", "torch-scatter", "pytorch-cuda=12.4 (environment.yml:5)"),
    ],
)
def test_a_projects_file_gives_its_matrix_and_the_clues(file, expected, packages, clue):
    shutil.copytree((FILES / file).parent, ".", dirs_exist_ok=True)
    said = init(Path(file).name).ok().stdout
    assert (axes(), " ".join(matrix()["packages"])) == (expected, packages)
    assert clue in said


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("torchaudio==2.5.1", "2.5 / 12.4 / 3.12"),
        ("torchvision<0.23", "2.7 / 12.6 / 3.12"),
        ("torchvision==0.12.0+cu113", "2.4 / 12.1 / 3.12"),
        ("server==1.0", "2.6 / 12.4 / 3.12"),
        ("server", "2.8 / 12.8 / 3.12"),
        ("server\ntorch<2.8", "2.7 / 12.6 / 3.12"),
        ("triton==3.3.0", "2.7 / 12.6 / 3.12"),
        (f"-f {HOST}/whl/torch-2.6.0%2Bcu126.html", "2.6 / 12.6 / 3.12"),
        (f"--extra-index-url {HOST}/cu129/torch2.8/simple", "2.8 / 12.9 / 3.12"),
        (f"torch-scatter -f {HOST}/torch-2.5.0+cu121.html", "2.5 / 12.1 / 3.12"),
        (f"--index-url {HOST}/whl/cu128\ncupy-cuda12x", "2.11 / 12.8 / 3.12"),
        ("torch-scatter==2.1.2+pt25cu121", "2.5 / 12.1 / 3.12"),
        (f"{HOST}/a-1+cu12torch2.6cxx11abiTRUE-cp310-cp310-linux_x86_64.whl", "2.6 / 12.6 / 3.10"),
        (f"{HOST}/a-1+cu123torch2.4-cp310-cp310-linux_x86_64.whl", "2.4 / 12.1 / 3.10"),
        (f"torch @ {HOST}/cu126/torch-2.9.1%2Bcu126-cp313-cp313-linux_x86_64.whl", "2.9 / 12.6 / 3.13"),
        ("torch\ncupy-cuda12x", "2.10 / 12.8 / 3.12"),
        ("torch==2.11.0\ncupy-cuda12x", "2.11 / 13.0 / 3.12"),
        ("torch==2.11.0\nnvidia-cuda-runtime==13.0.96\nnvidia-cuda-runtime-cu12==12.8.90", "2.11 / 13.0 / 3.12"),
        ('torch==2.2.2; sys_platform == "darwin"\ntorch==2.7.1; sys_platform == "linux"', "2.7 / 12.6 / 3.12"),
        ("# uv pip compile in.txt --python-version 3.10\ntorch==2.9.1", "2.9 / 12.8 / 3.10"),
        ("torch==2.99.0", "2.16 / 13.2 / 3.12"),
    ],
)
def test_each_kind_of_clue_in_a_requirements_file(lines, expected):
    init("requirements.txt", f"{lines}\ncausal-conv1d").ok()
    assert axes() == expected


@pytest.mark.parametrize(
    ("name", "text", "both"),
    [
        ("r.txt", "torch==2.7.0\ntorchvision==0.21.0", "torch==2.7.0 (r.txt:1) and torchvision==0.21.0 (r.txt:2)"),
        ("r.txt", "torch==2.6.0+cu126\ntorchvision==0.21.0+cu124", "+cu126 (r.txt:1) and torchvision==0.21.0+cu124"),
        ("r.txt", f"torch>=2.9\n{HOST}/a-1+cu12torch2.8-cp312-cp312-linux_x86_64.whl", "and a 1+cu12torch2.8"),
        ("r.txt", "torch>=2.9\nserver==1.0", "server==1.0 (r.txt:2), which requires torch==2.6.0"),
        ("e.yml", "dependencies: [python=3.9, pytorch=2.9]", "python=3.9 (e.yml:1) and pytorch=2.9"),
    ],
)
def test_clues_that_conflict_are_named_and_nothing_is_guessed(name, text, both):
    ran = init(name, text)
    assert (ran.status, Path("matrix.yaml").exists()) == (2, False)
    assert both in ran.stderr


UV_INDEXES = "".join(
    f'[[tool.uv.index]]\nname = "{name}"\nurl = "{HOST}/whl/{name}"\nexplicit = true\n'
    for name in ("cpu", "cu126", "cu128")
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            'dependencies = ["kernels"]\n'
            'optional-dependencies = {cpu = ["torch==2.9.1"], a = ["torch==2.8.0"], b = ["torch==2.8.0"]}\n'
            '[tool.uv.sources]\ntorch = [{index = "cpu", extra = "cpu"}, {index = "cu126", extra = "a"},'
            ' {index = "cu128", extra = "b"}]',
            "2.8 / 12.6 12.8 / 3.12",
        ),
        (
            'dependencies = ["kernels", "torch==2.8.0"]\n[tool.uv.sources]\n'
            """torch = [{index = "cu128", marker = "sys_platform == 'win32'"},"""
            """ {index = "cu126", marker = "sys_platform == 'linux'"}]""",
            "2.8 / 12.6 / 3.12",
        ),
        (
            'dependencies = ["kernels", "torch"]\n[tool.uv]\noverride-dependencies = ["torch==2.8.0"]\n'
            f'extra-index-url = ["{HOST}/whl/cu126"]',
            "2.8 / 12.6 / 3.12",
        ),
        (
            'dependencies = ["kernels", "torch==2.6.0"]\n[tool.uv.sources]\n'
            """torch = [{index = "cu126", marker = "python_version < '3.12'"}]""",
            "2.6 / 12.4 / 3.12",
        ),
        ('dependencies = ["kernels"]\n[tool.uv]\nconstraint-dependencies = ["torch<2.8"]', "2.7 / 12.6 / 3.12"),
        ('dependencies = ["kernels", "torch==2.9.1"]\n[tool.uv.pip]\ntorch-backend = "cu130"', "2.9 / 13.0 / 3.12"),
        ('dependencies = ["kernels"]\n[build-system]\nrequires = ["torch==2.7.1"]', "2.7 / 12.6 / 3.12"),
        (
            'dependencies = ["kernels"]\noptional-dependencies = {a = ["server==1.0"], b = ["server==2.0"]}',
            "2.6 2.8 / 12.4 12.8 / 3.12",
        ),
        (
            """requires-python = ">=3.12,<3.14"\ndependencies = ["kernels", "torch==2.4.1; python_version < '3.13'","""
            """ "torch==2.6.0; python_version >= '3.13'"]""",
            "2.4 2.6 / 12.1 12.4 / 3.12 3.13",
        ),
    ],
)
def test_each_kind_of_clue_in_a_pyproject(text, expected):
    init("pyproject.toml", f"{PROJECT}{text}\n{UV_INDEXES}").ok()
    assert axes() == expected


def test_an_extra_that_contradicts_the_project_adds_no_channel():
    text = 'dependencies = ["kernels", "torch==2.9.1"]\noptional-dependencies = {old = ["torchvision==0.21.0"]}'
    assert "No channel is added for `old`" in init("pyproject.toml", PROJECT + text).ok().stdout
    assert axes() == "2.9 / 12.8 / 3.12"


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("pytorch=2.5.1=py3.10_cuda12.1_cudnn9.1.0_0, python=3.10.14", "2.5 / 12.1 / 3.10"),
        ('"pytorch::pytorch>=2.4,<2.6", "nvidia/label/cuda-12.1.0::cuda-toolkit"', "2.5 / 12.1 / 3.12"),
        ("pytorch=1.12.1, cudatoolkit=11.6, python=3.7.13", "2.4 / 12.1 / 3.12"),
        ("cuda-toolkit=12.6, python, {pip: [torch==2.8.0]}", "2.8 / 12.8 / 3.12"),
    ],
)
def test_each_kind_of_clue_in_an_environment_file(entries, expected):
    init("environment.yaml", f"dependencies: [{entries}, {{pip: [kernels]}}]").ok()
    assert axes() == expected


def test_a_lock_is_read_for_linux_and_a_wheel_for_one_torch_counts_as_compiled():
    wheels = {
        "kernels": "kernels-1.0%2Bcu128torch2.9-cp312-cp312-manylinux_2_28_x86_64.whl",
        "private": "private-1.0%2Bcu128torch2.9-cp312-cp312-manylinux_2_28_x86_64.whl",
    }
    text = f"""
        requires-python = "==3.12.*"
        package = [
            {{name = "torch", version = "2.2.2", resolution-markers = ["sys_platform == 'darwin'"]}},
            {{name = "torch", version = "2.10.0+cpu", source = {{registry = "{HOST}/whl/cpu"}}}},
            {{name = "torch", version = "2.9.1", source = {{registry = "{HOST}/whl/cu129"}}}},
            {{name = "kernels", version = "1.0+cu128torch2.9", wheels = [{{url = "{HOST}/{wheels["kernels"]}"}}]}},
            {{name = "private", version = "1.0+cu128torch2.9", wheels = [{{url = "{HOST}/{wheels["private"]}"}}]}},
        ]
    """
    said = init("uv.lock", text).ok().stdout
    assert (axes(), matrix()["packages"]) == ("2.9 / 12.9 / 3.12", {"kernels": {"versions": ["1.0"]}})
    assert "add it by hand, with `source:`: private" in said


def test_a_locks_only_torch_decides_even_for_the_cpu_and_its_index_is_never_shown():
    def lock(version, folder):
        torch = f'{{name = "torch", version = "{version}", source = {{registry = "{HOST}/{folder}"}}}}'
        return f'package = [{torch}, {{name = "causal-conv1d", version = "1.7.0"}}]'

    ran = init("uv.lock", lock("2.8.0", "SECRET/cu124/simple"))
    assert (ran.status, "SECRET" in ran.text) == (2, False)
    init("uv.lock", lock("2.6.0+cpu", "whl/cpu")).ok()
    assert axes() == "2.6 / 12.4 / 3.12"


def test_an_update_leaves_alone_a_package_that_shares_its_keys_and_fills_an_empty_matrix():
    head = "torch: [2.11]\npython: [3.12]\npackages:\n"
    Path("matrix.yaml").write_text(f"{head}  mamba-ssm: &same {{versions: [latest]}}\n  causal-conv1d: {{<<: *same}}\n")
    assert "shares its keys" in init("r.txt", "torch==2.11.0\ncausal-conv1d==1.7.0", "--update").ok().stdout
    assert "1.7.0" not in Path("matrix.yaml").read_text()
    Path("matrix.yaml").write_text(head)
    init("r.txt", None, "--update").ok()
    assert matrix()["packages"] == {"causal-conv1d": {"versions": ["1.7.0"]}}


def test_an_update_gives_a_repository_its_new_ref_and_keeps_no_old_version_for_it():
    url = Path("repo").absolute().as_uri()
    for version, options in [("0.3", []), ("0.4", ["--update"])]:
        commit = git_repository("repo", {"setup.py": f"{CUDA_SETUP['setup.py']}\nsetup(name='a', version='{version}')"})
        init("requirements.txt", f"git+{url}@{commit}", *options).ok()
    assert matrix()["packages"] == {"a": {"versions": ["0.4"], "source": {"git": url, "ref": commit}}}


def test_a_repository_that_is_no_project_is_told_its_extensions():
    write_files("paper/models/ops", CUDA_SETUP)
    assert "name its extensions: ./paper/models/ops" in init("requirements.txt", "./paper\nkernels").ok().stdout


def test_a_locked_wheel_for_another_python_and_cpu_spares_no_compile():
    wheel = '{url = "x/kernels-1.0-cp38-cp38-musllinux_1_2_aarch64.whl"}'
    init("uv.lock", f'package = [{{name = "kernels", version = "1.0", wheels = [{wheel}]}}]').ok()
    assert list(matrix()["packages"]) == ["kernels"]


def test_an_authors_own_wheel_for_one_cuda_needs_no_compile():
    wheel = f"kernels @ {HOST}/kernels-1.0+cu128-cp312-cp312-linux_x86_64.whl"
    assert "has a wheel: kernels" in init("requirements.txt", f"{wheel}\ncausal-conv1d").ok().stdout


def test_an_archive_keeps_its_subdirectory():
    Path("all.tar.gz").write_bytes(sdist_bytes("all", {"sub/setup.py": CUDA_SETUP["setup.py"]}))
    text = 'dependencies = ["kernels", "a"]\n[tool.uv.sources]\na = {path = "all.tar.gz", subdirectory = "sub"}'
    assert "it compiles, but a matrix takes no archive" in init("pyproject.toml", PROJECT + text).ok().stdout


@pytest.mark.parametrize("command", [("init", "--from"), ("install", "-r")])
@pytest.mark.parametrize(
    ("name", "text", "instead"),
    [
        ("setup.py", (FILES / "setup-py/setup.py").read_text(), "uv pip compile setup.py"),
        ("pixi.toml", (FILES / "pixi/pixi.toml").read_text(), ".pixi/envs/default"),
        ("renamed.lock", "version: 6\nenvironments:\n  default: {}", ".pixi/envs/default"),
        ("Pipfile", "[packages]\ntorch = '*'", "pipenv requirements"),
        ("spec.txt", "@EXPLICIT\nhttp://127.0.0.1:1/a.conda", "conda env export"),
        ("notes.txt", "Some words\n" * 50, "give a requirements file"),
        ("compose.yml", "services: {}", "give an environment.yml"),
    ],
)
def test_a_file_of_another_kind_gets_one_line_that_says_what_to_give(command, name, text, instead):
    Path(name).write_text(text)
    ran = wheelyard(*command, name)
    (line,) = ran.stderr.splitlines()
    assert ran.status == 2
    assert instead in line


MATRIX = """\
# Ours.
torch: 2.10   # the cluster's
cuda: ">=12.6"
python: [3.10]
packages:
  Causal_Conv1D:
    versions:
      - 1.6.0  # for the paper
  mamba-ssm: {versions: 2.3.1}
"""


def test_an_update_adds_what_is_missing_and_keeps_the_rest_as_it_was_written():
    Path("matrix.yaml").write_text(MATRIX)
    requirements = "torch==2.11.0\ncausal-conv1d==1.7.0\nkernels==1.0"
    assert "--update" in init("requirements.txt", requirements).stderr
    said = init("requirements.txt", requirements, "--update").ok().stdout
    updated = Path("matrix.yaml").read_text()
    assert [" ".join(line.split()) for line in updated.splitlines()] == [
        *("# Ours.", "torch: [2.10, '2.11'] # the cluster's", 'cuda: ">=12.6"', "python: [3.10, '3.12']"),
        *("packages:", "Causal_Conv1D:", "versions:", "- 1.6.0 # for the paper", "- 1.7.0"),
        *("mamba-ssm: {versions: 2.3.1}", "kernels:", "versions: ['1.0']"),
    ]
    assert "Added torch 2.11\nAdded python 3.12\nAdded causal-conv1d 1.7.0\nAdded kernels 1.0" in said
    assert "Nothing was added" in init("requirements.txt", requirements, "--update").ok().stdout
    assert Path("matrix.yaml").read_text() == updated
