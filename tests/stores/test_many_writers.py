"""Publishers at once, and publishers that die. `--rounds 20` is the long version."""

import multiprocessing
import os
import random
import signal
import time
from itertools import count
from pathlib import Path

import pytest
from support.stores import PAGE, assert_links_hold, keys_at, links, publish
from support.wheels import add_built_wheel, cell_with, job_for

from wheelyard.model.axes import Selection
from wheelyard.publish.audit import StoreAudit
from wheelyard.publish.publisher import Publisher, Result
from wheelyard.store.bucket import BucketStore
from wheelyard.store.folder import FolderStore
from wheelyard.store.github.branch import Branch
from wheelyard.store.github.releases import Releases
from wheelyard.store.kinds import open_store

PUBLISHERS = 16
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")


def built(name, version, **options):
    job = job_for(cell_with(version=version))
    return Path(name), [job], add_built_wheel(name, job, **options)


def at_once(tasks, location, seed):
    """Runs each task in a process of its own, all from the same instant, and returns what each returned."""
    barrier, results = FORK.Barrier(len(tasks)), FORK.SimpleQueue()

    def work(number, task):
        hosted = open_store(location)
        barrier.wait()
        time.sleep(random.Random(f"{seed} {number}").uniform(0, 0.05))
        results.put((number, task(hosted)))

    processes = [FORK.Process(target=work, args=pair) for pair in enumerate(tasks)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * len(tasks)
    return [result for _, result in sorted(results.get() for _ in tasks)]


def publishing(folder, jobs, record):
    return lambda hosted: publish(folder, jobs, hosted).wheels[0][1]


def yanking(filename):
    return lambda hosted: len(Publisher(hosted).set_yanked(Publisher(hosted).find([filename], Selection()), "bad"))


def installer_pages(store):
    return [
        PAGE,
        "cu130/torch2.11/index.html",
        *([PAGE.removesuffix("index.html")] if isinstance(store, BucketStore) else []),
    ]


def test_sixteen_publishers_and_a_yank_lose_nothing(location, store, pytestconfig):
    folder, jobs, last = built("first", "0.1")
    publish(folder, jobs, location)
    expected, yanked = {last.filename}, set()
    for number in range(pytestconfig.getoption("rounds")):
        builds = [built(f"{number}-{publisher}", f"{number + 1}.{publisher}") for publisher in range(PUBLISHERS)]
        results = at_once([publishing(*build) for build in builds] + [yanking(last.filename)], location, number)
        assert results == [Result.PUBLISHED] * PUBLISHERS + [1]
        expected |= {record.filename for _, _, record in builds}
        yanked.add(last.filename)
        last = builds[0][2]
        for page in installer_pages(store):
            found = {name: link for name, link in links(store, page).items() if name.endswith(".whl")}
            assert set(found) == expected
            assert {name for name, link in found.items() if "data-yanked" in link.attrs} == yanked
    assert_links_hold(store)
    assert [
        finding
        for finding in StoreAudit(open_store(location), deep=False).findings()
        if finding.subject not in {"index.html", "catalog.json"}
    ] == []


def test_of_many_builds_with_one_name_one_wins_and_the_others_are_told(location, store):
    builds = [built(f"rival-{number}", "1.0", marker=str(number)) for number in range(6)]
    results = at_once([publishing(*build) for build in builds], location, 0)
    assert sorted(results) == [Result.LOST] * 5 + [Result.PUBLISHED]
    winner = builds[results.index(Result.PUBLISHED)][2]
    assert winner.sha256 in links(store)[winner.filename].url
    assert_links_hold(store)


def publish_and_die(build, location, writes):
    """The publisher is killed just before its nth write."""
    left = count(writes, -1)

    def dying_before(write):
        def doomed(*arguments):
            if not next(left):
                os.kill(os.getpid(), signal.SIGKILL)
            return write(*arguments)

        return doomed

    writers = dict.fromkeys((FolderStore, BucketStore), ("write", "write_if", "upload", "delete"))
    for kind, names in (writers | {Branch: ("_push",), Releases: ("create", "_upload", "delete")}).items():
        for name in names:
            setattr(kind, name, dying_before(getattr(kind, name)))
    publish(*build[:2], location)


def test_a_publisher_killed_at_each_write_breaks_no_link_and_the_next_fixes_the_pages(new_location, repositories):
    first, dying = built("first", "1.0"), built("dying", "2.0")
    unrelated = job_for(cell_with(package="other", torch="2.10"))
    add_built_wheel("unrelated", unrelated)
    for writes in count():
        location = new_location()
        hosted, store = open_store(location), keys_at(location, repositories.get(location))
        publish(*first[:2], hosted)
        process = FORK.Process(target=publish_and_die, args=(dying, location, writes))
        process.start()
        process.join()
        for page in installer_pages(store):
            assert first[2].filename in links(store, page)
            assert_links_hold(store, page)

        publish(Path("unrelated"), [unrelated], hosted)
        assert [finding for finding in StoreAudit(hosted, deep=True).findings() if not finding.harmless] == []
        publish(*dying[:2], hosted)
        assert dying[2].filename in links(store)
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
    assert writes >= (5 if repositories else 10)
