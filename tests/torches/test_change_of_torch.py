"""A real wheel beside two real torches. It is outside CI because the second torch is gigabytes more to download."""

import re
import shutil
from pathlib import Path

from support.builds import TINY_KERNELS, write_matrix
from support.commands import run, wheelyard
from support.servers import serving_plainly

from wheelyard.sources.indexes import pypi_url

USE = "import tiny_kernels, torch; print(tiny_kernels.scale(torch.ones(2), 3.0).tolist())"


def test_the_import_says_what_is_wrong_and_its_advice_fixes_it(users_venv, context):
    def shell(command, **variables):
        return run("sh", "-c", f'. "$0/bin/activate" && {command}', users_venv.root, env=variables)

    shutil.copytree(TINY_KERNELS, "source")
    package = {"versions": "1.2", "source": {"path": "source"}, "smoke": "source/smoke.py"}
    write_matrix(Path(), {"tiny-kernels": package}, torch=["2.11", "2.12"])
    with serving_plainly(Path("wheelhouse")) as url:
        commands = [install["command"] for install in wheelyard("release", "--json").ok().json["install"]]
        (command,) = (command for command in commands if "torch==2.11.*" in command)
        shell(command.replace(Path("wheelhouse").absolute().as_uri(), url)).ok()
        shell(f"python -c '{USE}'").ok()

        users_venv.install("changing torch", ["torch==2.12.*"], [pypi_url(context.mirrors)], context)
        error = shell(f"python -c '{USE}'").stderr
        sentence = error.splitlines()[-1]
        assert sentence.startswith("ImportError: tiny-kernels 1.2 was built for torch 2.11 with CUDA 13.0, but this is")
        assert "undefined symbol" not in error

        shell(re.search(r"`(pip install .*?)`", sentence)[1].replace("STORE", url)).ok()
    assert shell(f"python -c '{USE}'").ok().stdout == "[3.0, 3.0]\n"
