"""`init --from`, and the files that it shares with `install -r`."""

import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support.commands import git_repository, wheelyard, write_files
from support.environments import PYTHON, main_index_variables, make_environment, torch_wheel
from support.wheels import empty_library, sdist_bytes, write_wheel

from wheelyard.installer.requirement_files import MAX_FILES, read_requirements
from wheelyard.model.errors import InputError

CUDA_SETUP = "from torch.utils.cpp_extension import CUDAExtension\nsetup(name={!r}, version={})"


@pytest.fixture(autouse=True)
def _index(index, monkeypatch):
    for name, value in main_index_variables(index.url).items():
        monkeypatch.setenv(name, value)
    index.add("einops-0.8.0-py3-none-any.whl")
    for name, version, setup in [
        ("kernels", "1.0", CUDA_SETUP),
        ("kernels", "2.0", CUDA_SETUP),
        ("pure", "1.0", "# no CUDAExtension here\nsetup()"),
        ("plain", "1.0", "setup(ext_modules=[Extension('x', ['x.c'])])"),
    ]:
        index.add(f"{name}-{version}.tar.gz", sdist_bytes(f"{name}-{version}", {"setup.py": setup.format(name, 1)}))


def derived(files, origin=None):
    write_files(".", files)
    ran = wheelyard("init", "--from", origin or next(iter(files))).ok()
    return YAML(typ="safe").load(Path("matrix.yaml")), ran.stdout


def test_a_requirements_file_gives_a_matrix_that_plans_and_says_what_is_left_out():
    matrix, said = derived({
        "requirements.txt": """
            -r base.txt
            -c constraints.txt
            Flash_Attn==2.8.3 ; sys_platform == "linux"  # fast
            mamba-ssm==2.3.1 ; sys_platform == "win32"
            kernels>=1
            einops
            pure
            plain
            private
        """,
        "base.txt": "torch==2.9.1+cu130\nnvidia-cudnn-cu13==9.13.0.50",
        "constraints.txt": 'kernels<2\nkernels==2.0; python_version < "3.10"',
    })  # fmt: skip
    assert (matrix["torch"], matrix["cuda"], matrix["python"]) == (["2.9"], ["13.0"], ["3.12"])
    assert matrix["packages"] == {"flash-attn": {"versions": ["2.8.3"]}, "kernels": {"versions": ["1.0"]}}
    for line in [
        "has a wheel: einops",
        "has nothing to compile: pure",
        "compiles without torch or CUDA: plain",
        "was not found in that version on PyPI or the named indexes: private",
        "by its marker: mamba-ssm",
    ]:
        assert line in said
        assert line in Path("matrix.yaml").read_text()
    assert len(wheelyard("plan", "--json").ok().json["cells"]) == 2


@pytest.mark.parametrize(
    ("lines", "torch", "cuda", "note"),
    [
        ("torch==2.10.0", "2.10", "12.8", ""),
        ("torch>=2.7,<2.10", "2.9", "12.8", "the newest that the requirements allow"),
        ("torch==2.10.*\n--extra-index-url http://127.0.0.1:1/whl/cu126", "2.10", "12.6", ""),
        ("torch==2.10.0\nnvidia-cuda-runtime==13.0.96", "2.10", "13.0", ""),
        ("torch==2.5.1+cu118", "2.5", "12.4", "No channel has the CUDA of torch==2.5.1+cu118"),
        ("torch==2.1.2", "2.4", "12.1", "No channel has torch==2.1.2"),
    ],
)
def test_the_channel_is_the_one_that_the_file_asks_for(lines, torch, cuda, note):
    matrix, said = derived({"requirements.txt": f"{lines}\nkernels"})
    assert (matrix["torch"], matrix["cuda"], matrix["packages"]) == (
        [torch],
        [cuda],
        {"kernels": {"versions": ["latest"]}},
    )
    assert note in said


def test_a_pyproject_counts_its_extras_groups_sources_and_itself():
    commit = git_repository("repo", {"sub/setup.py": CUDA_SETUP.format("from_git", "'3.1'")})
    url = Path("repo").absolute().as_uri()
    matrix, _ = derived({
        "pyproject.toml": f"""
            [project]
            name = "mine"
            version = "0.2"
            requires-python = ">=3.11.4,<3.13"
            dependencies = ["torch==2.11.0", "from-git"]
            optional-dependencies = {{fast = ["kernels==1.0"], all = ["mine[fast]"]}}
            [dependency-groups]
            test = ["causal-conv1d==1.7.0", {{include-group = "lint"}}]
            lint = []
            [tool.uv.sources]
            from_git = {{git = "{url}", rev = "{commit}", subdirectory = "sub"}}
        """,
        "setup.py": "from torch.utils.cpp_extension import CUDAExtension",
    })  # fmt: skip
    assert matrix["python"] == ["3.11", "3.12"]
    assert matrix["packages"] == {
        "from-git": {"versions": ["3.1"], "source": {"git": url, "ref": commit, "subdirectory": "sub"}},
        "kernels": {"versions": ["1.0"]},
        "causal-conv1d": {"versions": ["1.7.0"]},
        "mine": {"versions": ["0.2"], "source": {"path": "."}},
    }


def test_poetrys_ranges_are_read():
    text = '[tool.poetry.dependencies]\npython = "~3.11"\ntorch = {version = "~2.9.0"}\nkernels = "^1.0"'
    matrix, _ = derived({"poetry.toml": text})
    assert (matrix["torch"], matrix["python"], matrix["packages"]) == (
        ["2.9"],
        ["3.11"],
        {"kernels": {"versions": ["1.0"]}},
    )


LOCKS = {
    "uv.lock": """
        version = 1
        requires-python = "==3.12.*"
        package = [
            {name = "app", version = "1", source = {virtual = "."}},
            {name = "torch", version = "2.10.0+cu130", source = {registry = "http://127.0.0.1:1/whl/cu130"}},
            {name = "locked", version = "1", wheels = [{url = "http://127.0.0.1:1/locked-1-py3-none-any.whl"}]},
            {name = "kernels", version = "1.0", sdist = {url = "x"}},
            {name = "from-git", version = "3.1", source = {git = "URL?rev=main#COMMIT"}},
        ]
    """,
    "poetry.lock": """
        metadata = {lock-version = "2.1", python-versions = "~3.12"}
        package = [
            {name = "torch", version = "2.10.0+cu130", source = {type = "legacy", url = "http://127.0.0.1:1/cu130"}},
            {name = "locked", version = "1", files = [{file = "locked-1-py3-none-any.whl"}]},
            {name = "kernels", version = "1.0", files = [{file = "kernels-1.0.tar.gz"}]},
            {name = "from-git", version = "3.1", source = {type = "git", url = "URL", resolved_reference = "COMMIT"}},
        ]
    """,
    "pylock.toml": """
        lock-version = "1.0"
        created-by = "tests"
        requires-python = "==3.12.*"
        packages = [
            {name = "torch", version = "2.10.0+cu130", sdist = {path = "torch-2.10.0+cu130.zip", hashes = {md5 = "0"}}},
            {name = "locked", version = "1", wheels = [{path = "locked-1-py3-none-any.whl", hashes = {md5 = "0"}}]},
            {name = "kernels", version = "1.0", sdist = {path = "kernels-1.0.tar.gz", hashes = {md5 = "0"}}},
            {name = "from-git", version = "3.1", vcs = {type = "git", url = "URL", commit-id = "COMMIT"}},
        ]
    """,
}


@pytest.mark.parametrize("name", LOCKS)
def test_every_lock_file_gives_the_same_matrix(name):
    commit = git_repository("repo", {"setup.py": CUDA_SETUP.format("from-git", "computed()")})
    url = Path("repo").absolute().as_uri()
    matrix, said = derived({name: LOCKS[name].replace("URL", url).replace("COMMIT", commit)})
    assert matrix == {
        "store": "wheelhouse",
        "torch": ["2.10"],
        "cuda": ["13.0"],
        "python": ["3.12"],
        "packages": {
            "kernels": {"versions": ["1.0"]},
            "from-git": {"versions": ["3.1"], "source": {"git": url, "ref": commit}},
        },
    }
    assert "has a wheel: locked" in said


@pytest.mark.parametrize(
    ("version", "axes"),
    [
        ("2.11.0", {"torch": ["2.11"], "cuda": ["13.0"], "python": [PYTHON]}),
        ("2.11.0a0+eb65b36.nv26.2", {"environments": {"my-lab": {"python": "My_Lab/bin/python"}}}),
    ],
)
def test_an_environment_gives_its_channel_or_is_named_as_one(version, axes):
    kernels = write_wheel("w", "kernels-1.0+other-py3-none-any.whl", {"kernels/_C.so": empty_library()})
    make_environment("My_Lab", torch_wheel(version, "13.0"), kernels)
    matrix, _ = derived({}, "My_Lab/bin/python")
    assert matrix.items() >= (axes | {"packages": {"kernels": {"versions": ["1.0"]}}}).items()
    assert len(wheelyard("plan", "--json").ok().json["cells"]) == 1


def test_no_password_reaches_the_matrix_and_no_matrix_is_overwritten():
    files = {"requirements.txt": "kernels\nflash-attn @ git+http://me:secret@127.0.0.1:1/fa.git@v2.8.3"}
    matrix, said = derived(files)
    source = {"git": "http://127.0.0.1:1/fa.git", "ref": "v2.8.3"}
    assert matrix["packages"]["flash-attn"] == {"versions": ["2.8.3"], "source": source}
    assert "secret" not in said + Path("matrix.yaml").read_text()
    assert "exists already" in wheelyard("init", "--from=requirements.txt").stderr


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("requirements.txt", "einops", "nothing in requirements.txt was found to need compiling"),
        (
            "requirements.txt",
            "\nnumpy=1.26=py312",
            "requirements.txt:2: 'numpy=1.26=py312' is not a requirement; write ==",
        ),
        ("requirements.txt", "torch>=2.6.0+cu124", "a label such as +cu124 goes only with =="),
        ("requirements.txt", "--index-ulr x", "did you mean '--index-url'?"),
        ("requirements.txt", "-r missing.txt", "requirements.txt:1: missing.txt cannot be read"),
        ("requirements.txt", "-r requirements.txt", "includes itself"),
        ("uv.lock", "<<<<<<< HEAD", "is not valid TOML"),
        ("uv.lock", "package = [{version = '1'}]", "has a key that is missing"),
        ("other.toml", "a = 1", "is neither a pyproject.toml nor a lock file"),
    ],
)
def test_a_file_that_gives_no_matrix_says_why(name, text, message):
    Path(name).write_text(text)
    ran = wheelyard("init", "--from", name)
    assert ran.status != 0
    assert message in ran.stderr
    assert not Path("matrix.yaml").exists()


AS_WRITTEN = """\
# A comment that ends in a backslash \\
-i https://${TOKEN}@example.com/simple --pre
-fwheels
a[x, y] >= 1 ; python_version >= '3' # why
b==2 \\
    --hash=sha256:aa \\
    --hash=sha256:bb
    # via a
c @ git+https://example.com/c.git@v1#subdirectory=s ; os_name == "posix"
git+ssh://git@example.com/d.git#egg=d
-e ./e[dev]
wheels/f-1-py3-none-any.whl
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_requirements_file_is_read_as_pip_reads_it(encoding, newline, monkeypatch):
    monkeypatch.setenv("TOKEN", "t")
    Path("wheels").mkdir()
    Path("r.txt").write_text(AS_WRITTEN, encoding, newline=newline)
    found, here = read_requirements([Path("r.txt")]), Path.cwd().as_uri()
    assert found.options == [
        ("--index-url", "https://t@example.com/simple"),
        ("--pre", ""),
        ("--find-links", f"{here}/wheels"),
    ]
    assert [" ".join(str(line).split()) for line in found.lines] == [
        'a[x,y]>=1 ; python_version >= "3"',
        "b==2 --hash=sha256:aa --hash=sha256:bb",
        'c @ git+https://example.com/c.git@v1#subdirectory=s ; os_name == "posix"',
        "d @ git+ssh://git@example.com/d.git#egg=d",
        f"-e {here}/e[dev]",
        f"f @ {here}/wheels/f-1-py3-none-any.whl",
    ]
    assert [line.origin for line in found.lines[:2]] == ["r.txt:4", "r.txt:5"]


def test_an_environment_with_nothing_compiled_yet_gives_a_matrix_to_add_to():
    make_environment("env", torch_wheel("2.11.0", "13.0"))
    matrix, said = derived({}, "env/bin/python")
    assert matrix["torch"] == ["2.11"]
    assert matrix["packages"] is None
    assert "add your packages" in said
    assert "packages" in wheelyard("plan").stderr


def test_a_file_url_keeps_its_subdirectory():
    write_files("repo/sub", {"setup.py": CUDA_SETUP.format("in-folder", "'1.0'")})
    Path("repo.tar.gz").write_bytes(sdist_bytes("repo", {"sub/setup.py": CUDA_SETUP.format("in-archive", "'2.0'")}))
    here = Path.cwd().as_uri()
    lines = [f"in-folder @ {here}/repo#subdirectory=sub", f"in-archive @ {here}/repo.tar.gz#subdirectory=sub"]
    matrix, said = derived({"requirements.txt": "\n".join(["torch==2.9.1", *lines])})
    assert matrix["packages"]["in-folder"] == {"versions": ["1.0"], "source": {"path": "repo/sub"}}
    assert re.search("it compiles, but a matrix takes no archive.*: in-archive", said)


def test_too_many_included_files_are_refused():
    write_files(".", {f"{number}.txt": f"-r {number + 1}.txt" for number in range(MAX_FILES + 1)})
    with pytest.raises(InputError, match="over 100 files"):
        read_requirements([Path("0.txt")])


def test_dependencies_that_are_left_to_setup_py_are_read_as_far_as_they_are_spelt_out():
    project = {"PyProject.TOML": '[project]\nname = "app"\ndynamic = ["dependencies"]'}
    matrix, said = derived(project | {"setup.py": "wanted = ['kernels==1.0']\nsetup(install_requires=wanted)"})
    assert matrix["packages"] == {"kernels": {"versions": ["1.0"]}}
    assert "leaves its dependencies to the build" in said
