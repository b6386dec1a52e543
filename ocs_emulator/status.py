"""A client's errors and events."""

import threading

MAX_ERRORS = 32
SUMMARY_BIT = 64
_EVENT_BITS = {1: 32, 2: 16, 3: 8, 4: 4}  # By the hundreds of an error's code.


class StatusRegisters:
    """The error queue, the event register and the status byte (IEEE 488.2, section 11)."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._errors: list[int] = []
        self._events = 0
        self.event_mask = self.service_mask = 0

    def report(self, code: int) -> None:
        with self._lock:
            self._events |= _EVENT_BITS[-code // 100]
            if len(self._errors) < MAX_ERRORS:
                self._errors.append(code)
            else:
                self._errors[-1] = -350

    def complete(self) -> None:
        with self._lock:
            self._events |= 1

    def next_error(self) -> int:
        with self._lock:
            return self._errors.pop(0) if self._errors else 0

    def error_count(self) -> int:
        with self._lock:
            return len(self._errors)

    def take_errors(self) -> list[int]:
        with self._lock:
            errors, self._errors = self._errors, []
            return errors or [0]

    def status_byte(self, reply_waiting: bool) -> int:
        with self._lock:
            byte = 4 * bool(self._errors) | 16 * reply_waiting | 32 * bool(self._events & self.event_mask)
            return byte | SUMMARY_BIT * bool(byte & self.service_mask)

    def take_events(self) -> int:
        with self._lock:
            events, self._events = self._events, 0
            return events

    def clear(self) -> None:
        with self._lock:
            self._errors, self._events = [], 0
