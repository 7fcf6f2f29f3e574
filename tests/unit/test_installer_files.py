"""What install.py is made of, and its reader of requirements files."""

import ast
import sys
from pathlib import Path

import pytest
from pip._internal.network.session import PipSession
from pip._internal.req.constructors import install_req_from_parsed_requirement
from pip._internal.req.req_file import parse_requirements
from support.commands import REPOSITORY, write_files
from support.wheels import write_wheel

from wheelyard.installer.requirement_files import read_requirements

HASH = "5" * 64
FILES = {
    "plain": "a==1\nB_b [x,y] >=2,<3\n\n  c ; python_version >= '3.9'\n",
    "comments": "# one \\\na  # two\n\t# three\nb @ https://example.invalid/b.tar.gz#sha256=1 # four",
    "continued": f"a==1 \\\n    --hash=sha256:{HASH} \\\n    --hash sha256:{'6' * 64}\nb\\\n==2\nc \\\n# ends here\nd",
    "windows": "\ufeffa==1\r\nb \\\r\n >=2\r\n",
    "includes": "-r deeper/more.txt\n-cdeeper/limits.txt\nz",
    "options": "--index-url=https://example.invalid/simple\n--pre\n--only-binary :all:\na",
    "variables": "a @ https://${TOKEN}@example.invalid/${UNSET}/a.zip\nb==${RELEASE}",
    "urls": "git+https://example.invalid/a.git@v1#egg=a\nb[x] @ https://example.invalid/b.zip ; os_name == 'posix'",
    "semicolon": "https://example.invalid/a;1.zip ; os_name == 'posix'",
    "paths": "./project\n-e ./project\nwheels/w-1-py3-none-any.whl",
}


def as_pip_reads(path):
    for parsed in parse_requirements(str(path), PipSession()):
        requirement = install_req_from_parsed_requirement(parsed)
        url = requirement.link.url if requirement.link else None
        yield {
            "name": requirement.name,
            "versions": str(requirement.specifier) if not url else None,
            "extras": set(requirement.extras),
            "marker": str(requirement.markers or ""),
            "url": url,
            "hashes": requirement.hash_options.get("sha256", []),
            "is_editable": requirement.editable,
            "is_constraint": requirement.constraint,
        }


def as_we_read(path):
    found = read_requirements([path])
    for line in [*found.lines, *found.constraints]:
        yield {
            "name": line.requirement.name if line.requirement else None,
            "versions": str(line.requirement.specifier) if not line.url else None,
            "extras": line.requirement.extras if line.requirement else set(),
            "marker": line.marker,
            "url": line.url,
            "hashes": line.hashes,
            "is_editable": line.is_editable,
            "is_constraint": line in found.constraints,
        }


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_a_requirements_file_is_read_as_pip_reads_it(text, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter22")
    monkeypatch.setenv("RELEASE", "2")
    write_wheel("wheels", "w-1-py3-none-any.whl")
    included = {"deeper/more.txt": "--requirement=last.txt\nm", "deeper/last.txt": "n", "deeper/limits.txt": "m<2"}
    write_files(".", included | {"project/setup.py": ""})
    path = Path("requirements.txt")
    path.write_bytes(text.encode())
    assert list(as_we_read(path)) == sorted(as_pip_reads(path), key=lambda line: line["is_constraint"])


@pytest.mark.parametrize("folder", ["installer", "model"])
def test_install_py_imports_only_the_standard_library_and_packaging(folder):
    imported = set()
    for path in (REPOSITORY / "src/wheelyard" / folder).glob("*.py"):
        if path.name.endswith("_script.py"):  # these run in the user's environment
            continue
        for node in ast.walk(ast.parse(path.read_bytes(), feature_version=(3, 8))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"packaging", "wheelyard"}
