"""How long a rank computes: with nothing under way, and while it sends."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import torch


class Computing(NamedTuple):
    compute_s: float = 0.0
    overlap_s: float = 0.0


class HostClock:
    def mark(self) -> Any:
        return time.monotonic()

    def seconds(self, since: Any, until: Any) -> float:
        return until - since


class CudaClock(HostClock):
    """The host only queues work, so the marks are events in the GPU's own streams."""

    def mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def seconds(self, since: Any, until: Any) -> float:
        since.synchronize()
        until.synchronize()
        return since.elapsed_time(until) / 1000


class Stopwatch:
    """For one pass through the body of the training loop."""

    def __init__(self, clock: HostClock) -> None:
        self.clock = clock
        self._spans: list[list[Any]] = []
        self._all_timed = True
        self._began = self._ended = clock.mark()
        self._processor_s = -time.thread_time()

    def time_operation(self, began: Any, work: Any) -> None:
        span = [began, None]
        self._spans.append(span)

        def end(_: object = None) -> None:
            span[1] = self.clock.mark()

        try:
            # On a GPU this is called at once, on a stream that waits for the operation.
            torch.distributed.Work.unbox(work).get_future().add_done_callback(end)
        except Exception:  # gloo's sends and receives do not say when they end. NCCL's blocking calls have no work.
            self._all_timed = False
            end()

    def stop(self) -> None:
        self._ended = self.clock.mark()
        self._processor_s += time.thread_time()

    def computing(self) -> Computing:
        """A rank that begins one operation while another is under way has been computing since that one began."""
        total_s = self.clock.seconds(self._began, self._ended)
        spans_s = [[self.clock.seconds(self._began, mark or self._ended) for mark in span] for span in self._spans]
        compute_s = overlap_s = busy_until_s = last_begin_s = 0.0
        for begin_s, end_s in sorted(spans_s):
            if begin_s < busy_until_s:
                overlap_s += begin_s - last_begin_s
            else:
                compute_s += begin_s - busy_until_s
            last_begin_s, busy_until_s = begin_s, max(busy_until_s, end_s)
        compute_s += max(total_s - busy_until_s, 0)
        if not self._all_timed and not isinstance(self.clock, CudaClock):
            # Waiting for those would count as computing, but it uses no processor time.
            compute_s = min(compute_s, self._processor_s)
            overlap_s = min(overlap_s, self._processor_s - compute_s)
        return Computing(compute_s, overlap_s)
