"""A clock that goes forward only while everyone sleeps."""

import heapq
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

real_sleep = time.sleep


class Clock:
    """Runs tasks as if at once, though only one at a time is ever awake."""

    def __init__(self):
        self.started = self.now = time.time()
        self._sleepers, self._order, self._own = [], itertools.count(), threading.local()

    @property
    def elapsed(self):
        return self.now - self.started

    @contextmanager
    def installed(self):
        self._own.is_task = True
        with mock.patch.multiple(time, time=lambda: self.now, monotonic=lambda: self.now, sleep=self.sleep):
            yield self

    def sleep(self, seconds):
        if not getattr(self._own, "is_task", False):  # a server's thread
            real_sleep(seconds)
            return
        alarm = self._alarm_in(seconds)
        self._wake_next()
        alarm.wait()

    def run_all(self, tasks):
        def run(task, alarm):
            self._own.is_task = True
            alarm.wait()
            try:
                return task()
            finally:
                self._wake_next()

        with ThreadPoolExecutor(len(tasks)) as pool:
            futures = [pool.submit(run, task, self._alarm_in(0)) for task in tasks]
            self._wake_next()
        return [future.result() for future in futures]

    def _alarm_in(self, seconds):
        heapq.heappush(self._sleepers, (self.now + seconds, next(self._order), alarm := threading.Event()))
        return alarm

    def _wake_next(self):
        if self._sleepers:
            self.now, _, alarm = heapq.heappop(self._sleepers)
            alarm.set()
