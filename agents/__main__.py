"""`python -m agents`: the agent as the controller and the lab start it."""

import logging
import os
import signal
import sys
import threading

from netmodel.errors import InputError
from runtime.settings import Address, Settings, load_settings

DEFAULT_ADDRESS = "127.0.0.1:5555"


def run(settings: Settings) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Decisions are small, and the other cores carry packets.
    from agents.server import serve
    from agents.watchdog import keep_watch

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing to save, and a solver may not return soon.
    threading.Thread(target=keep_watch, args=(settings.agent_timeout_s,), name="watchdog", daemon=True).start()
    serve(Address.parse(settings.agent or DEFAULT_ADDRESS), settings.curve_keys, (settings.router, settings.planner))


def _end_with_input() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    if "--end-with-input" in sys.argv:
        threading.Thread(target=_end_with_input, daemon=True).start()
    try:
        run(load_settings())
    except InputError as error:
        print(f"agent: {error}", file=sys.stderr)
        sys.exit(2)
