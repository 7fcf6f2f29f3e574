"""Writes a wheel again under its channel's name, with the torch pin. The same input always gives the same bytes."""

import csv
import hashlib
import io
import re
import time
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelyard.model.cells import Channel
from wheelyard.model.wheel_names import WheelIdentity, tags_of
from wheelyard.system.files import written_aside
from wheelyard.wheels.archive import Wheel, record_hash

SOURCE_DATE_EPOCH = 1_704_067_200  # 2024-01-01


def relabel(
    wheel: Wheel,
    folder: Path,
    identity: WheelIdentity,
    channel: Channel,
    requires: Sequence[str] = (),
    replaced: Mapping[str, Path] = {},
) -> Path:
    """`requires` are added to the wheel's own; `replaced` gives new content for some members."""
    old_stem = wheel.dist_info.removesuffix(".dist-info")
    requirements = [channel.torch_pin, *_without_torch(wheel, channel), *requires]
    texts = {
        f"{wheel.dist_info}/METADATA": _with_headers(
            wheel.dist_info_file("METADATA"), {"Version": [identity.version], "Requires-Dist": requirements}
        ),
        f"{wheel.dist_info}/WHEEL": _with_headers(
            wheel.dist_info_file("WHEEL"), {"Build": [identity.build_tag] if identity.build_tag else []}
        ),
    }
    members = [info for info in wheel.members if not info.filename.startswith(f"{wheel.dist_info}/RECORD")]
    members.sort(key=lambda info: (info.filename.startswith(wheel.dist_info), info.filename))
    target = folder / identity.filename(tags_of(wheel.path.name))
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with written_aside(target) as partial, zipfile.ZipFile(partial, "w") as output:
        for info in members:
            name = re.sub(rf"^{re.escape(old_stem)}(?=\.(dist-info|data)/)", identity.stem, info.filename)
            with _content(wheel, info.filename, texts, replaced) as content:
                rows.writerow(_add(output, name, content, info.file_size, bool(info.external_attr >> 16 & 0o100)))
        rows.writerow([f"{identity.stem}.dist-info/RECORD", "", ""])
        _add(output, f"{identity.stem}.dist-info/RECORD", io.BytesIO(record.getvalue().encode()), 0, False)
    return target


def _without_torch(wheel: Wheel, channel: Channel) -> list[str]:
    """The pin takes the place of the package's own torch requirement, which must allow the channel."""
    kept = []
    for text in wheel.metadata.get("requires_dist", []):
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise wheel.refuse(f"its requirement {text!r} cannot be read") from None
        if canonicalize_name(requirement.name) != "torch" or requirement.marker:
            kept.append(text)
        elif not channel.fits(requirement.specifier):
            raise wheel.refuse(f"it requires {text}, which leaves out torch {channel.torch}; exclude that torch")
    return kept


def _with_headers(document: bytes, headers: Mapping[str, Sequence[str]]) -> bytes:
    """Replace some headers, and leave every other byte as it is."""
    head, *body = re.split(rb"\r?\n\r?\n", document, maxsplit=1)
    fields = re.split(rb"\r?\n(?![ \t])", head.rstrip(b"\r\n"))
    for name, values in headers.items():
        old = [field.lower().startswith(f"{name.lower()}:".encode()) for field in fields]
        place = old.index(True) if any(old) else len(fields)
        fields = [field for field, is_old in zip(fields, old, strict=True) if not is_old]
        fields[place:place] = [f"{name}: {' '.join(value.splitlines())}".encode() for value in dict.fromkeys(values)]
    return b"\n".join(fields) + b"\n" + b"".join(b"\n" + text for text in body)


def _content(wheel: Wheel, name: str, texts: Mapping[str, bytes], replaced: Mapping[str, Path]) -> IO[bytes]:
    if name in texts:
        return io.BytesIO(texts[name])
    return replaced[name].open("rb") if name in replaced else wheel.archive.open(name)


def _add(output: zipfile.ZipFile, name: str, content: IO[bytes], rough_size: int, executable: bool) -> list[str]:
    """Returns the member's row in RECORD."""
    info = zipfile.ZipInfo(name, time.gmtime(SOURCE_DATE_EPOCH)[:6])
    info.external_attr = (0o100755 if executable else 0o100644) << 16
    info.compress_type = zipfile.ZIP_DEFLATED
    info.file_size = rough_size  # tells zipfile whether it needs zip64
    digest = hashlib.sha256()
    with output.open(info, "w") as member:
        while chunk := content.read(1 << 20):
            digest.update(chunk)
            member.write(chunk)
    return [name, record_hash(digest.digest()), str(info.file_size)]
