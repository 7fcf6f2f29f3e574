"""Publishers at once, and publishers that die. `--rounds 20` is the long version."""

import multiprocessing
import os
import random
import signal
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from support.stores import PAGE, assert_links_hold, links, publish
from support.wheels import CELL, add_built_wheel, job_for

from wheelyard.model.choices import Selection
from wheelyard.publish.audit import audit_store
from wheelyard.publish.statuses import find_listings, set_yanked
from wheelyard.publish.wheels import Result
from wheelyard.store.ledger import Ledger
from wheelyard.store.places import open_store

PUBLISHERS = 16
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")


def built(name, version, **options):
    job = job_for(replace(CELL, version=version))
    return Path(name), [job], add_built_wheel(name, job, **options)


def at_once(tasks, place, seed):
    """Runs each task in a process of its own, all from the same instant, and returns what each returned."""
    barrier, results = FORK.Barrier(len(tasks)), FORK.SimpleQueue()

    def work(number, task):
        store = open_store(place)
        barrier.wait()
        time.sleep(random.Random(f"{seed} {number}").uniform(0, 0.05))
        results.put((number, task(store)))

    processes = [FORK.Process(target=work, args=pair) for pair in enumerate(tasks)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * len(tasks)
    return [result for _, result in sorted(results.get() for _ in tasks)]


def publishing(folder, jobs, record):
    return lambda store: publish(folder, jobs, store).wheels[0][1]


def yanking(filename):
    return lambda store: len(set_yanked(find_listings([filename], Selection(), Ledger(store)), "bad", Ledger(store)))


def installer_pages(store):
    return [PAGE, "cu130/torch2.11/index.html", *([PAGE.removesuffix("index.html")] if store.is_bucket else [])]


@pytest.mark.parametrize("with_yank", [False, True], ids=["publishing", "and yanking"])
def test_sixteen_publishers_lose_nothing(place, store, with_yank, pytestconfig):
    folder, jobs, last = built("first", "0.1")
    publish(folder, jobs, store)
    expected, yanked = {last.filename}, set()
    for number in range(pytestconfig.getoption("rounds")):
        builds = [built(f"{number}-{one}", f"{number + 1}.{one}") for one in range(PUBLISHERS)]
        results = at_once([publishing(*one) for one in builds] + [yanking(last.filename)] * with_yank, place, number)
        assert results == [Result.PUBLISHED] * PUBLISHERS + [1] * with_yank
        expected |= {record.filename for _, _, record in builds}
        yanked |= {last.filename} if with_yank else set()
        last = builds[0][2]
        for page in installer_pages(store):
            found = {name: link for name, link in links(store, page).items() if name.endswith(".whl")}
            assert set(found) == expected
            assert {name for name, link in found.items() if "data-yanked" in link.attrs} == yanked
    assert_links_hold(store)
    assert [
        finding for finding in audit_store(store, deep=False) if finding.subject not in {"index.html", "catalog.json"}
    ] == []


def test_of_many_builds_with_one_name_one_wins_and_the_others_are_told(place, store):
    builds = [built(f"rival-{number}", "1.0", marker=str(number)) for number in range(6)]
    results = at_once([publishing(*one) for one in builds], place, 0)
    assert sorted(results) == [Result.LOST] * 5 + [Result.PUBLISHED]
    winner = builds[results.index(Result.PUBLISHED)][2]
    assert winner.sha256 in links(store)[winner.filename].url
    assert_links_hold(store)


class Doomed:
    """A store whose user is killed just before its nth write."""

    def __init__(self, store, writes):
        self._store, self._writes = store, writes

    def __getattr__(self, name):
        if name in {"write", "write_if", "upload", "delete"}:
            if not self._writes:
                os.kill(os.getpid(), signal.SIGKILL)
            self._writes -= 1
        return getattr(self._store, name)


def test_a_publisher_killed_at_each_write_leaves_no_broken_link_and_the_next_mends_the_pages(place):
    first, dying = built("first", "1.0"), built("dying", "2.0")
    unrelated = job_for(replace(CELL, package="other", torch="2.10"))
    add_built_wheel("unrelated", unrelated)
    for writes in count():
        store = open_store(f"{place}/{writes}")
        publish(*first[:2], store)
        process = FORK.Process(target=lambda: publish(*dying[:2], Doomed(open_store(f"{place}/{writes}"), writes)))  # noqa: B023
        process.start()
        process.join()
        for page in installer_pages(store):
            assert first[2].filename in links(store, page)
            assert_links_hold(store, page)

        publish(Path("unrelated"), [unrelated], store)
        assert [finding for finding in audit_store(store, deep=True) if not finding.harmless] == []
        publish(*dying[:2], store)
        assert dying[2].filename in links(store)
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
    assert writes >= 10
