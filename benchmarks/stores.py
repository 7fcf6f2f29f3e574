"""What publishing costs as a store, or a wheel, grows."""

import hashlib
import json
import os
import random
import shutil
import sys
import zipfile
from collections import Counter
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from support.minio import AWS_VARIABLES, Proxy, client_for, minio_server, new_public_bucket
from support.stores import fill_with_records, publish, publisher_for
from support.wheels import add_built_wheel, cell_with, empty_library, job_for, write_wheel

from benchmarks.measuring import WHEELYARD, measure
from wheelyard.model.text import GB, MB, format_size
from wheelyard.store.folder import FolderStore
from wheelyard.store.kinds import open_store
from wheelyard.wheels.archive import record_hash

SIZES = (1_000, 10_000)
_RUNS = 5
_DUMB_PYPI = (sys.executable, "-m", "dumb_pypi.main")


def index_on_a_folder(scratch: Path) -> dict[str, bool]:
    ours, theirs = {}, {}
    for count in SIZES:
        records = fill_with_records(FolderStore(scratch / f"{count}"), count)
        fields = [
            {"filename": record.filename, "hash": f"sha256={record.sha256}", "requires_python": ">=3.9"}
            for record in records
        ]
        (scratch / "list").write_text("".join(f"{json.dumps(line)}\n" for line in fields))
        options = ["--package-list-json", scratch / "list", "--packages-url=../files", "--no-per-release-json"]
        our_runs, their_runs = [], []
        for run in range(_RUNS):  # in turns, so that a slow minute hits both
            store = shutil.copytree(scratch / f"{count}", scratch / f"{count}-{run}")
            our_runs.append(measure(*WHEELYARD, "index", "--store", store, poll=0.05).cpu)
            their_runs.append(measure(*_DUMB_PYPI, *options, "--output-dir", f"{store}-dumb", poll=0.05).cpu)
        ours[count], theirs[count] = median(our_runs), median(their_runs)
        print(f"  {count:,} wheels: wheelyard index {_spread(our_runs)}; dumb-pypi {_spread(their_runs)}")
    growth = ours[SIZES[1]] / ours[SIZES[0]]
    return {f"less CPU than dumb-pypi at {count:,}": ours[count] < theirs[count] for count in SIZES} | {
        f"ten times the wheels cost at most ten times the CPU: {growth:.1f}": growth <= 10
    }


def _spread(seconds: list[float]) -> str:
    return f"{median(seconds):.2f} s of CPU, from {min(seconds):.2f} to {max(seconds):.2f}"


def requests_for_one_wheel(scratch: Path) -> dict[str, bool]:
    os.environ.update(AWS_VARIABLES)
    counts = []
    with minio_server(scratch) as minio, Proxy(minio).serving() as proxy:
        for count in SIZES:
            os.environ["AWS_ENDPOINT_URL"] = minio
            location = f"s3://{new_public_bucket(client_for(minio))}"
            fill_with_records(open_store(location).records, count)
            publisher_for(location).pages.update()
            job = job_for(cell_with(package="project0", version="99", torch="2.4", cuda="12.1"))
            add_built_wheel(scratch / "built", job)
            os.environ["AWS_ENDPOINT_URL"] = proxy.url
            publisher_for(location).pages.update()  # the store has a new URL, which changes every project's pages once
            proxy.requests.clear()
            publish(scratch / "built", [job], open_store(location))
            kinds = Counter("LIST" if "list-type" in urlsplit(path).query else verb for verb, path in proxy.requests)
            print(f"  adding one wheel to {count:,}: {dict(kinds)}")
            counts.append(kinds.total() - kinds["LIST"])
    return {f"the same requests at both sizes, listings aside: {counts}": counts[0] == counts[1]}


def large_wheel(scratch: Path) -> dict[str, bool]:
    os.environ.update(AWS_VARIABLES)
    runs = {}
    with minio_server(scratch) as minio:
        os.environ["AWS_ENDPOINT_URL"] = minio
        location = f"s3://{new_public_bucket(client_for(minio))}"
        for size in (MB, 3 * GB):
            wheel = _wheel_of(size, scratch)
            options = ["--cuda=13.0", "--torch=2.11", "--no-import", "--store", location]
            runs[size] = measure(*WHEELYARD, "adopt", wheel, *options, poll=0.05)
            print(f"  adopting {format_size(wheel.stat().st_size)} into MinIO: {runs[size]}")
    return {f"a 3 GB wheel in under 300 MB: {format_size(runs[3 * GB].memory)}": runs[3 * GB].memory < 300 * MB}


def _wheel_of(size: int, folder: Path) -> Path:
    """Its one library is that large, and does not compress."""
    noise = random.Random(0).randbytes(MB)
    digest = hashlib.sha256(empty_library())
    for _ in range(size // MB):
        digest.update(noise)
    row = f"demo/lib.so,{record_hash(digest.digest())},{size + len(empty_library())}\n".encode()

    def list_library(members: dict[str, bytes]) -> None:
        members[f"demo-{size}.dist-info/RECORD"] += row

    path = write_wheel(folder, f"demo-{size}-cp312-cp312-linux_x86_64.whl", edit=list_library)
    with zipfile.ZipFile(path, "a") as archive, archive.open("demo/lib.so", "w", force_zip64=True) as member:
        member.write(empty_library())
        for _ in range(size // MB):
            member.write(noise)
    return path
