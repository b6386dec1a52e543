"""`ryu-manager`, which os-ken no longer supplies. It owns shutdown, because os-ken would hang on Ctrl-C."""

import argparse
import gc
import logging
import os
import signal
import threading
from pathlib import Path

from runtime.settings import PREFIX

_SETTINGS = ("config", "fabric", "router", "planner")


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Nothing is lost: the journal is committed, the agent follows us, and the switches keep their rules.
        signal.signal(number, lambda *_: os._exit(0))
    cli = argparse.ArgumentParser(
        prog="ryu-manager",
        description="Run Ryu applications, such as controller/app.py.",
        epilog="Other settings come from MIRRORPLANE_* variables or the --config file.",
        allow_abbrev=False,
    )
    cli.add_argument("app", nargs="*", default=["controller.app"], help="a file or module (default: Mirrorplane)")
    for name in _SETTINGS:
        cli.add_argument(f"--{name}")
    cli.add_argument("--ofp-listen-host", metavar="HOST")
    cli.add_argument("--ofp-tcp-listen-port", metavar="PORT", type=int)
    cli.add_argument("--verbose", action="store_true")
    args = cli.parse_args()
    for app in args.app:
        if app.endswith(".py") and not Path(app).is_file():
            cli.error(f"no such file: {app}")
    os.environ.update({PREFIX + name.upper(): getattr(args, name) for name in _SETTINGS if getattr(args, name)})
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(
        level=logging.DEBUG if args.verbose else logging.INFO,
        format="%(asctime)s.%(msecs)03d %(message)s",
        datefmt="%H:%M:%S",
    )
    logging.getLogger("os_ken").setLevel(logging.DEBUG if args.verbose else logging.WARNING)

    gc.set_threshold(20_000)  # The default scans the many objects of os-ken and SciPy again and again.
    from controller.openflow.framework import CONF, AppManager

    CONF(args=[], default_config_files=[])
    CONF.set_default("ofp_listen_host", "127.0.0.1")
    if args.ofp_listen_host:
        CONF.set_override("ofp_listen_host", args.ofp_listen_host)
    CONF.set_override("ofp_tcp_listen_port", args.ofp_tcp_listen_port)
    runner = threading.Thread(target=AppManager.run_apps, args=(args.app,), daemon=True)
    runner.start()
    runner.join()
    raise SystemExit("ryu-manager: the applications have stopped")


if __name__ == "__main__":
    main()
