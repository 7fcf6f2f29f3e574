"""`wheelyard init`."""

from importlib import resources
from pathlib import Path

from wheelyard.model.errors import InputError


def write_starter_matrix(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(resources.files(__package__).joinpath("templates/matrix.yaml").read_bytes())
    except FileExistsError:
        raise InputError(f"{path} exists already; edit it, or name another file with --matrix") from None
