"""What other builders' labels say of the torch and CUDA that a wheel is for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from wheelyard.model.platforms import TorchBuild

RELEASE_IN_LABEL = re.compile(r"(?:torch|pt)[._]?2(?:(?:[._]\d+){1,2}|\d{1,3})(?![\d.]*(?:a0|dev))(?!\.?\d)")
_NO_RELEASE_IN_LABEL = {
    r"(?<![a-z])(nv\d\d[._]?\d\d|ngc)": "an NGC container, whose torch has no release's ABI",
    r"(torch|pt)[\d._]+(a0|dev|rc\d|git)|nightly": "a torch that is no release",
}
# As other builders write it: cu12, cu128, cuda12.8, cu.12.8.
_CUDA_IN_ANY_LABEL = re.compile(r"cu(?:da)?[._]?(\d\d)([._]?)(\d{0,2})")


def cuda_labels_in(label: str, cuda: str) -> dict[str, bool]:
    """Each CUDA version that anyone's label names, and whether it can mean `cuda`."""
    found = {}
    for match in _CUDA_IN_ANY_LABEL.finditer(label):
        major, separator, digits = match.groups()
        minors = {digits} if separator else {digits, digits[:1]}  # with no dots, cu1281 is 12.8.1
        readings = {f"{major}.{minor}" for minor in minors}
        found[match[0].rstrip("._")] = cuda in readings if digits else cuda.startswith(f"{major}.")
    return found


def label_contradictions(label: str, build: TorchBuild, torchs_cudas: Sequence[str]) -> Iterator[str]:
    """Labels in the wild: cu12torch2.8cxx11abiTRUE, pt28cu128, cu.12.8.torch.2.8, cpu, nv25.06.

    A CUDA that this torch has no build for names only the toolkit, whose code runs throughout its major version.
    """
    label, major = label.lower(), build.cuda.partition(".")[0]
    for text, fits in cuda_labels_in(label, build.cuda).items():
        channels = [cuda for cuda in torchs_cudas if cuda_labels_in(text, cuda)[text]]
        if not fits and channels:
            yield f"its label says {text}, which stands for torch's CUDA {' or '.join(channels)}"
        elif not fits and not re.match(rf"\D+{major}", text):
            yield f"its label says {text}"
    for pattern, meaning in _NO_RELEASE_IN_LABEL.items():
        yield from (f"its label says {match[0]}, {meaning}" for match in re.finditer(pattern, label))
    for match in re.finditer(r"(?:torch|pt)[._]?(\d)(?:[._](\d+)|(\d+))", label):
        minors = {match[2] or match[3]}
        if match[3] and (len(match[3]) > 2 or match[3][0] != "1"):
            minors.add(match[3][:-1])  # with no dots, 280 is 2.8.0; but 210 is 2.10
        if build.torch not in {f"{match[1]}.{minor}" for minor in minors}:
            yield f"its label says {match[0]}"
    for match in re.finditer(r"cxx11[._]?abi[._]?(true|false)|(?<![a-z])(cpu|rocm|hip)", label):
        if match[2] or (match[1] == "true") != build.cxx11_abi:
            yield f"its label says {match[0]}"
