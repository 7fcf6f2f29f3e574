"""`install --build` passes the user's settings on, and reuses a wheel only if it would build the same one."""

import subprocess
from pathlib import Path

import pytest
from support.builds import python_prefix
from support.commands import WHEELYARD, git_repository, run, wheelyard, write_files
from support.environments import make_environment
from support.wheels import sdist_bytes
from uv import find_uv_bin

OPTIONS = ("--build", "--gpu=9.0", "--cuda=13.0", "--recipes=recipes")
MODULE = """
    #include <Python.h>
    #define TEXT_OF(value) #value
    #define TEXT(value) TEXT_OF(value)
    {value}
    static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "value", TEXT(VALUE), -1}};
    PyMODINIT_FUNC PyInit_value() {{ return PyModule_Create(&definition); }}
"""
SETUP = """
    import os
    from setuptools import Extension, setup
    CUDA_HOME, include_dirs, macros = None, [], []
    {before}
    extension = Extension("{name}.value", ["module.c"], include_dirs=include_dirs, define_macros=macros)
    setup(name="{name}", version="1.0", packages=["{name}"], package_data={{"": ["*.h"]}}, ext_modules=[extension])
"""
BUILD_SYSTEM = (
    '[build-system]\nrequires = ["setuptools", {requires}]\nbuild-backend = "{backend}"\nbackend-path = ["."]'
)


@pytest.fixture(autouse=True)
def _environments_and_recipes(context):
    for name in ("env", "other"):
        make_environment(name, python=python_prefix("3.12", context) / "bin/python")
    write_files("recipes", {f"{name}/recipe.yaml": "torch: none" for name in ("liba", "libb")})


def project(name="liba", value="", before=""):
    files = {"setup.py": SETUP.format(name=name, before=before), "module.c": MODULE.format(value=value)}
    return {name: text.replace("\n    ", "\n") for name, text in files.items()} | {f"{name}/__init__.py": ""}


def install(*arguments):
    return wheelyard("install", *arguments, *OPTIONS, "--python=env")


def value_of(name, environment="env"):
    code = f"from {name} import value; print(value.__doc__)"
    return run(f"{environment}/bin/python", "-I", "-c", code).ok().stdout.strip()


def test_two_sdists_of_one_name_and_version_give_two_wheels():
    for folder, value in (("strangers", "1"), ("ours", "2")):
        Path(folder).mkdir()
        sdist = sdist_bytes("liba-1.0", project(value=f"#define VALUE {value}"))
        Path(folder, "liba-1.0.tar.gz").write_bytes(sdist)
        write_files(".", {"requirements.txt": f"--find-links {folder}\nliba==1.0"})
        install("-r", "requirements.txt").ok()
        assert value_of("liba") == value


def test_a_wheel_is_built_again_when_the_package_that_it_builds_against_changes():
    write_files("a", project(value='#include "liba/value.h"') | {"liba/value.h": "#define VALUE 1"})
    write_files("b", project("libb", "#include <value.h>", before="import liba; include_dirs = liba.__path__"))
    write_files("b", {"pyproject.toml": '[build-system]\nrequires = ["setuptools", "liba"]'})
    install("./b", "./a").ok()
    assert (value_of("liba"), value_of("libb")) == ("1", "1")
    write_files("a", {"liba/value.h": "#define VALUE 2"})
    install("./b", "./a").ok()
    assert (value_of("liba"), value_of("libb")) == ("2", "2")
    assert "will be built" not in install("./b", "./a", "--dry-run").ok().stdout


def test_a_header_outside_the_folder_is_never_taken_from_an_earlier_build():
    header = Path("outside.h").absolute()
    write_files("a", project(value=f'#include "{header}"'))
    for value in ("1", "2"):
        header.write_text(f"#define VALUE {value}")
        install("./a", "--no-sandbox").ok()
        assert value_of("liba") == value


def test_two_checkouts_that_are_installed_at_once_each_reach_their_own_environment():
    values, processes = {"env": "1", "other": "2"}, []
    for environment, value in values.items():
        folder = write_files(f"{environment}-checkout/liba", project(value=f"#define VALUE {value}"))
        processes.append(subprocess.Popen([*WHEELYARD, "install", folder, *OPTIONS, "--python", environment]))
    assert [process.wait() for process in processes] == [0, 0]
    assert {environment: value_of("liba", environment) for environment in values} == values


def test_config_settings_reach_the_backend_and_tell_one_wheel_from_another():
    backend = """
        import os
        from setuptools import build_meta
        from setuptools.build_meta import *

        def build_wheel(folder, config_settings=None, metadata_directory=None):
            os.environ["FROM_BACKEND"] = (config_settings or {}).get("precision", "32")
            return build_meta.build_wheel(folder)
    """
    write_files("a", project(before="macros = [('VALUE', os.environ.get('FROM_BACKEND'))]"))
    write_files("a", {"backend.py": backend, "pyproject.toml": BUILD_SYSTEM.format(requires="", backend="backend")})
    write_files(".", {"requirements.txt": "./a --config-settings precision=64"})
    for arguments, value in [(["./a"], "32"), (["-r", "requirements.txt"], "64"), (["./a", "-Cprecision=16"], "16")]:
        install(*arguments).ok()
        assert value_of("liba") == value


def test_a_variable_is_passed_only_by_name_and_a_notice_says_how(monkeypatch):
    write_files("a", project(before="macros = [('VALUE', os.environ.get('PRECISION', '32'))]"))
    monkeypatch.setenv("PRECISION", "64")
    assert "--env PRECISION" in install("./a").ok().stderr
    assert value_of("liba") == "32"
    assert "--env PRECISION" not in install("./a", "--env=PRECISION").ok().stderr
    assert value_of("liba") == "64"


def python_says(code):
    return run("env/bin/python", "-I", "-c", code).ok().stdout.strip()


def test_an_editable_install_follows_python_edits_and_a_reinstall_follows_the_c_code():
    files = project(value="#define VALUE 1", before="open('liba/generated.py', 'w').write('made = 5')")
    files["setup.py"] = files["setup.py"].replace('["liba"]', '["liba", "liba.app"], package_dir={"liba.app": "tool"}')
    write_files("a", files | {"tool/__init__.py": "name = 'tool'"})
    install("-e", "a").ok()
    write_files("a", {"liba/new.py": "from .generated import made", "tool/__init__.py": "name = 'edited'"})
    assert python_says("import liba.new, liba.app; print(liba.new.made, liba.app.name)") == "5 edited"
    assert value_of("liba") == "1"
    assert Path("a/liba/__init__.py").read_text() == ""
    assert str(Path("a").absolute()) in run(find_uv_bin(), "pip", "list", "--editable", "--python=env").ok().stdout

    write_files("a", {"module.c": project(value="#define VALUE 2")["module.c"]})
    write_files("a", {"setup.py": files["setup.py"].replace("made = 5", "made = 6")})
    write_files("a/backup/liba", {name: Path("a/liba", name).read_text() for name in ("__init__.py", "new.py")})
    install("-e", "a").ok()
    assert value_of("liba") == "2"
    assert python_says("import liba.new; print(liba.new.made, liba.__path__[0])") == f"6 {Path('a/liba').absolute()}"
    next(Path("a/liba").glob("value.*.so")).unlink()
    assert "its compiled module" in wheelyard("doctor", "--python=env").stdout
    install("./a").ok()
    assert "site-packages" in python_says("import liba; print(liba.__file__)")


def test_an_editable_install_that_fails_leaves_the_folder_as_it_was():
    write_files("a", project(value="#define VALUE 1"))
    install("-e", "a").ok()
    write_files("a", project(value="#define VALUE 2") | {"liba/__init__.py": "assert 'site-packages' in __file__"})
    assert install("-e", "a").status == 1
    write_files("a", {"liba/__init__.py": ""})
    assert value_of("liba") == "1"


def test_a_source_is_judged_by_the_version_that_it_computes_or_that_its_tags_give():
    write_files("recipes", {"liba/recipe.yaml": "torch: none\nrules: [{when: {version: '<1'}, skip: too old}]"})
    files = project(value="#define VALUE 1")
    computed = files["setup.py"].replace('"1.0"', "str(1.5)")
    git_repository("computed", files | {"setup.py": computed})
    ran = install(f"git+{Path('computed').absolute().as_uri()}", "--dry-run").ok()
    assert "liba 1.5 will be built" in ran.stdout
    assert "liba-0" not in ran.text
    tagged = files["setup.py"].replace('version="1.0"', 'use_scm_version=True, setup_requires=["setuptools_scm"]')
    git_repository("tagged", files | {"setup.py": tagged})
    run("git", "tag", "v2.3.0", cwd="tagged").ok()
    assert "liba 2.3.0 will be built" in install("./tagged", "--dry-run").ok().stdout
    for command in (["tag", "-d", "v2.3.0"], ["tag", "v3.0.0-rc1"]):
        run("git", *command, cwd="tagged").ok()
    assert "liba 3.0.0rc1 will be built" in install("./tagged", "--dry-run").ok().stdout


def test_a_build_sees_what_lies_above_its_folder_only_if_the_user_named_that():
    git_repository("repo", {"include/value.h": "#define VALUE 7"})
    write_files(
        "repo/ops", project(value="#include <value.h>", before="include_dirs = [os.path.abspath('../include')]")
    )
    assert "value.h: No such file" in install("./repo/ops").stderr
    install("./repo").ok()
    assert value_of("liba") == "7"


def test_a_requirement_may_be_a_pure_sdist_and_an_undeclared_one_may_be_installed_already():
    Path("links").mkdir()
    pure = {"setup.py": "from setuptools import setup\nsetup(name='onlysdist', version='1')", "onlysdist.py": ""}
    Path("links/onlysdist-1.tar.gz").write_bytes(sdist_bytes("onlysdist-1", pure))
    run(find_uv_bin(), "pip", "install", "--python=env", "six").ok()
    files = project(value="#define VALUE 1") | {"liba/__init__.py": "import onlysdist, six"}
    files["setup.py"] = files["setup.py"].replace("packages=", 'install_requires=["onlysdist"], packages=')
    write_files("a", files)
    install("-r", write_files(".", {"r.txt": "--find-links links\n./a"}) / "r.txt").ok()
    assert value_of("liba") == "1"


def test_a_later_build_of_a_folder_starts_with_the_fixes_that_it_needed():
    tries = []
    for value in ("1", "2"):
        files = project(value=f"#define VALUE {value}")
        files["module.cpp"], files["setup.py"] = files.pop("module.c"), files["setup.py"].replace(".c", ".cpp")
        files["module.cpp"] = f"std::numeric_limits<int> old_limits;\n{files['module.cpp']}"
        write_files("a", files)
        ran = install("./a").ok()
        assert "<limits>" in ran.stderr
        tries.append(ran.stderr.count("fetching the source"))
    assert (tries[0] > 1, tries[1], value_of("liba")) == (True, 1, "2")
