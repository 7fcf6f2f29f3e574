"""Reads the torch and CUDA versions out of the labels that other builders give their wheels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from wheelyard.model.platforms import TorchBuild

RELEASE_IN_LABEL = re.compile(r"(?:torch|pt)[._]?2(?:(?:[._]\d+){1,2}|\d{1,3})(?![\d.]*(?:a0|dev))(?!\.?\d)")
_NO_RELEASE_IN_LABEL = {
    r"(?<![a-z])(nv\d\d[._]?\d\d|ngc)|torch2\d\.\d\d": "an NGC container, whose torch has no release's ABI",
    r"(torch|pt)[\d._]+(a0|dev|rc\d|git)|nightly": "a torch that is no release",
}
# As other builders write it: cu12, cu128, cuda12.8, cu.12.8.
_CUDA_IN_ANY_LABEL = re.compile(r"cu(?:da)?[._]?(\d\d)([._]?)(\d{0,2})")


def cuda_labels_in(label: str, cuda: str) -> dict[str, bool]:
    """Maps each mention of a CUDA version in a label to whether it can mean `cuda`."""
    mentions = {}
    for match in _CUDA_IN_ANY_LABEL.finditer(label):
        major, separator, digits = match.groups()
        mention = match[0].rstrip("._")
        if digits:
            minors = {digits} if separator else {digits, digits[0]}  # with no dots, cu1281 is 12.8.1
            mentions[mention] = cuda in {f"{major}.{minor}" for minor in minors}
        else:
            mentions[mention] = cuda.startswith(f"{major}.")
    return mentions


def label_contradictions(label: str, build: TorchBuild, torchs_cudas: Sequence[str]) -> Iterator[str]:
    """Yields each way in which a wheel's label says that it is not for this build of torch.

    Real labels include cu12torch2.8cxx11abiTRUE, pt28cu128, cu.12.8.torch.2.8, cpu and nv25.06.
    """
    label = label.lower()
    yield from _cuda_contradictions(label, build.cuda, torchs_cudas)
    for pattern, meaning in _NO_RELEASE_IN_LABEL.items():
        for match in re.finditer(pattern, label):
            yield f"its label says {match[0]}, {meaning}"
    for match in re.finditer(r"(?:torch|pt)[._]?(\d)(?:[._](\d+)|(\d+))", label):
        major, dotted_minor, digits = match.groups()
        minors = {dotted_minor or digits}
        if digits and (len(digits) > 2 or digits[0] != "1"):
            minors.add(digits[:-1])  # with no dots, 280 is 2.8.0; but 210 is 2.10
        if build.torch not in {f"{major}.{minor}" for minor in minors}:
            yield f"its label says {match[0]}"
    for match in re.finditer(r"cxx11[._]?abi[._]?(true|false)|(?<![a-z])(cpu|rocm|hip)", label):
        cxx11_abi, other_hardware = match.groups()
        if other_hardware or (cxx11_abi == "true") != build.cxx11_abi:
            yield f"its label says {match[0]}"


def label_agrees(label: str, build: TorchBuild) -> bool:
    """Returns whether all that a label says is true of this build, its CUDA's minor version included."""
    return not any(label_contradictions(label, build, ())) and all(cuda_labels_in(label, build.cuda).values())


def _cuda_contradictions(label: str, cuda: str, torchs_cudas: Sequence[str]) -> Iterator[str]:
    major = cuda.partition(".")[0]
    for mention, fits in cuda_labels_in(label, cuda).items():
        if fits:
            continue
        if meant := [other for other in torchs_cudas if cuda_labels_in(mention, other)[mention]]:
            yield f"its label says {mention}, which stands for torch's CUDA {' or '.join(meant)}"
        # A CUDA that this torch has no build for names only the toolkit, whose code runs throughout its major version.
        elif not re.match(rf"\D+{major}", mention):
            yield f"its label says {mention}"
