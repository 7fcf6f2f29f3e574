"""Builds or probes the corners of every recipe, and writes the table of what has been run.

Each result is saved as it comes, beside its recipe. A cell that has passed is run again only when its inputs change.
"""

import argparse
import json
import os
import platform
import random
import re
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from wheelyard.config.recipe_book import RecipeBook
from wheelyard.config.recipe_list import SweptCell, markdown_table, read_sweep, summaries_of, write_sweep
from wheelyard.jobs.jobs import build_jobs_in
from wheelyard.model.axes import NO_TORCH, as_version, python_order, torch_order
from wheelyard.model.cells import Cell
from wheelyard.model.platforms import known_platforms
from wheelyard.model.urls import Mirrors
from wheelyard.plan.expansion import confirmed_matrix
from wheelyard.plan.package_jobs import PlanOptions
from wheelyard.plan.planner import make_plan
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

REPOSITORY = Path(__file__).parents[2]
WORK = REPOSITORY / ".nox/sweep"
BUILT_WHOLE = {"transformer-engine"}  # the others take from minutes to hours
USUAL_PYTHON = "3.12"
FAILED = "Failed"


@dataclass(frozen=True)
class Offer:
    cell: Cell
    matrix: Path
    attempt: str

    @property
    def key(self):
        return self.cell.version, self.cell.channel.torch, self.cell.channel.cuda, self.cell.python


def key_of(swept):
    return swept.version, swept.torch, swept.cuda, swept.python


def is_on_pypi(cell):
    torch, cuda = cell.channel.torch, cell.channel.cuda
    if torch == NO_TORCH:  # it is swept with the CUDA versions that some torch on PyPI has
        return any(build.on_pypi and build.cuda == cuda for build in known_platforms().builds.values())
    return known_platforms().build(torch, cuda, cell.arch).on_pypi


def offers_of(matrix):
    """Those that this machine can build with PyPI alone. Planning resolves the requirements of the others too."""
    plan = make_plan(confirmed_matrix(matrix), PlanOptions(), Context(Cache.from_environment(), Mirrors()))
    if doubts := [note for note in plan.notes if note.startswith("not all requirements could be resolved")]:
        sys.exit(doubts[0])
    offers = [Offer(cell, matrix, job.attempt) for job in build_jobs_in(plan.jobs) for cell in job.cells]
    without_torch = sum(offer.cell.channel.runtime.has_torch and not is_on_pypi(offer.cell) for offer in offers)
    print(f"{matrix.name}: the requirements of {len(offers):,} cells resolve, {without_torch:,} without their torch")
    for reason, count in Counter(skip.reason for skip in plan.skipped).most_common():
        print(f"  {count:5} skipped: {reason}")
    print("".join(f"  not asked: {name}\n" for name in plan.unreachable), end="", flush=True)
    return [offer for offer in offers if offer.cell.arch == platform.machine() and is_on_pypi(offer.cell)]


def matrix_of_the_others(book):
    shipped = {package.name for package in confirmed_matrix(REPOSITORY / "matrix.yaml").packages}
    packages = {name: {"versions": "latest"} for name in book.recipes if name not in shipped}
    axes = {"torch": ">=2.4", "python": USUAL_PYTHON, "arch": platform.machine()}
    (path := WORK / "others.yaml").write_text(json.dumps(axes | {"packages": packages}))
    return path


def grouped(offers, key):
    groups = defaultdict(list)
    for offer in offers:
        groups[key(offer.cell)].append(offer)
    return groups.values()


def oldest_and_newest_pythons(offers):
    groups = grouped(offers, lambda cell: (cell.package, cell.version, cell.channel.torch))
    return [pick(group, key=lambda offer: python_order(offer.cell.python)) for group in groups for pick in (min, max)]


def three_channels(offers):
    ordered = [sorted(group, key=channel_order) for group in grouped(offers, lambda cell: cell.package)]
    return [group[index] for group in ordered for index in (0, len(group) // 2, -1)]


def channel_order(offer):
    return torch_order(offer.cell.channel.torch), as_version(offer.cell.channel.cuda)


def run(offer):
    cell, is_built = offer.cell, offer.cell.package in BUILT_WHOLE
    selectors = [f"--{axis}={cell.axes[axis]}" for axis in ("package", "version", "torch", "cuda", "python", "arch")]
    places = [f"--matrix={offer.matrix}", f"--store={WORK / 'empty'}", f"--out={WORK / 'built' / offer.attempt}"]
    with (WORK / f"{cell.id}.log").open("w") as log:
        done = wheelyard("build", *selectors, *places, "--json", *([] if is_built else ["--probe"]), stderr=log)
    summary = json.loads(done.stdout or "{}")
    has_passed = not done.returncode and summary.get("built" if is_built else "probed")
    result = ("Built and imported" if is_built else "Probed") if has_passed else FAILED
    errors = "".join(f"\n  {failure['error']}" for failure in summary.get("failed", ()))
    print(f"{cell.id}: {result}{errors}", flush=True)
    return SweptCell(*offer.key, result, offer.attempt)


def wheelyard(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "wheelyard", *arguments], stdout=subprocess.PIPE, **options)


def save(book, offer, swept):
    folder = book.folders[offer.cell.package]
    write_sweep(folder, [*(result for result in read_sweep(folder) if key_of(result) != offer.key), swept])
    write_table(book)


def forget_outdated(book, offers):
    for name, folder in book.folders.items():
        current = {(offer.key, offer.attempt) for offer in offers if offer.cell.package == name}
        if swept := read_sweep(folder):
            write_sweep(folder, [result for result in swept if (key_of(result), result.attempt) in current])
    write_table(book)


def write_table(book):
    page, table = REPOSITORY / "docs/verified.md", "\n".join(markdown_table(summaries_of(book))) + "\n"
    page.write_text(
        re.sub(r"^\| Recipe \|.*\n(\|.*\n)*", lambda _: table, page.read_text(), count=1, flags=re.MULTILINE)
    )


def has_passed(book, offer):
    return any(
        key_of(swept) == offer.key and swept.result != FAILED for swept in read_sweep(book.folders[offer.cell.package])
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--package", action="append", help="run only this one's cells")
    parser.add_argument("--torch", action="append", help="run only this one's cells")
    parser.add_argument("--draw", type=int, metavar="SEED", help="run ten random cells in place of the corners")
    parser.add_argument("--usual-cache", action="store_true", help="keep all downloads there, some 5 GB for each torch")
    options = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    if not options.usual_cache:
        os.environ["WHEELYARD_CACHE"] = str(WORK)
    book = RecipeBook(REPOSITORY / "recipes")
    shipped, others = offers_of(REPOSITORY / "matrix.yaml"), offers_of(matrix_of_the_others(book))
    forget_outdated(book, shipped + others)
    wanted = list(dict.fromkeys(oldest_and_newest_pythons(shipped) + three_channels(others)))
    if options.draw is not None:
        # Passed cells stay in the pool, so that a seed always draws the same ten and a stopped draw can go on.
        inner = sorted((offer for offer in shipped + others if offer not in wanted), key=lambda offer: offer.cell.id)
        wanted = random.Random(options.draw).sample(inner, 10)
    for axis in ("package", "torch"):
        if selected := getattr(options, axis):
            wanted = [offer for offer in wanted if offer.cell.axes[axis] in selected]
    left = sorted((offer for offer in wanted if not has_passed(book, offer)), key=channel_order)
    print(f"{len(left)} of {len(wanted)} cells are left to run. The logs are in {WORK}", flush=True)
    for _, offers in groupby(left, key=lambda offer: offer.cell.channel.torch):
        for offer in offers:
            save(book, offer, run(offer))
        if not options.usual_cache:
            wheelyard("cache", "--clean", "packages", check=True)
    return int(not all(has_passed(book, offer) for offer in wanted))


if __name__ == "__main__":
    sys.exit(main())
