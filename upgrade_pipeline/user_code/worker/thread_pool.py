"""Runs synchronous calls concurrently, and wakes as few threads as the calls need."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any


class ThreadPool:
    """Daemon threads without a limit, so that a call that hangs blocks neither others nor the exit.

    Before a thread starts a job, it makes sure that one more thread is waking. If the job blocks,
    that thread continues with the queue. Otherwise one thread runs the whole batch.
    """

    def __init__(self, run_job: Callable[..., None], on_idle: Callable[[], None]) -> None:
        """`on_idle` runs after the last queued job has started, whenever a job has finished."""
        self._run_job = run_job
        self._on_idle = on_idle
        self._jobs: deque[tuple[Any, ...]] = deque()
        self._wake_signals: SimpleQueue[None] = SimpleQueue()
        self._lock = threading.Lock()
        self._idle_count = 0
        self._is_waking = False
        self._has_finished_job = False

    def submit_jobs(self, jobs: Iterable[tuple[Any, ...]]) -> None:
        self._jobs.extend(jobs)
        self._wake_thread()

    def _wake_thread(self) -> None:
        with self._lock:
            if self._is_waking:
                return
            self._is_waking = True
            if self._idle_count:
                self._idle_count -= 1
            else:
                threading.Thread(target=self._run_jobs, daemon=True).start()
        self._wake_signals.put(None)

    def _run_jobs(self) -> None:
        while True:
            self._wake_signals.get()
            self._is_waking = False
            while True:
                try:
                    job = self._jobs.popleft()
                except IndexError:
                    break
                if not self._is_waking and (self._jobs or self._has_finished_job):
                    self._wake_thread()
                self._run_job(*job)
                self._has_finished_job = True
            self._has_finished_job = False
            self._on_idle()
            with self._lock:
                self._idle_count += 1
