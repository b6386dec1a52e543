"""`ryu-manager`, which os-ken no longer supplies. It owns shutdown, because os-ken would hang on Ctrl-C."""

import argparse
import gc
import logging
import os
import re
import signal
import threading
from importlib.metadata import version
from pathlib import Path

from netmodel.errors import InputError
from runtime.settings import PREFIX, Address, load_settings

_OUR_APP = "controller.app"
_SETTING_OF = {
    **{name: name for name in ("config", "fabric", "router", "planner")},
    "ctl-privkey": "tls_key",
    "ctl-cert": "tls_cert",
    "ca-certs": "tls_ca",
}
"""The flags that stand for a setting."""
_BUILT_IN = ("ofctl_rest", "rest_topology")
"""Ryu's applications whose routes Mirrorplane serves itself."""
_APPS_INSTEAD = {
    "gui_topology|ws_topology": "the dashboard draws the network, and /api/network gives it as JSON",
    "simple_monitor": "/stats/port/DPID and /metrics give the counters",
    "simple_switch|example_switch|rest_router": "controller/app.py forwards by itself, also where links form loops",
    "": "with ryu.app.ofctl_rest, scripts can add flows, groups and meters",
}
_FLAGS_INSTEAD = {
    "--config-file|--config-dir": "give a YAML file of settings with --config",
    "--log-.*|--(no)?use-(syslog|stderr)": "the log goes to standard error, and also to --log-file",
    "--ofp-switch-.*": "switches connect to the controller, not the other way round",
    "--user-flags": "let your application read environment variables",
    "--enable-debugger": "threads are native here, so a debugger needs no flag",
}


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Nothing is lost: the journal is committed, the agent follows us, and the switches keep their rules.
        signal.signal(number, lambda *_: os._exit(0))
    cli = _parser()
    args, others = cli.parse_known_intermixed_args()
    try:
        _refuse_flags(others)
        apps = _applications([name for word in args.app_lists + args.app for name in word.split(",") if name])
        _pass_on_settings(args)
        _open_files(args)
        _run(apps, args)
    except InputError as error:
        cli.exit(2, f"ryu-manager: {error}\n")
    raise SystemExit("ryu-manager: the applications have stopped")


def _parser() -> argparse.ArgumentParser:
    cli = argparse.ArgumentParser(
        prog="ryu-manager",
        description="Run Ryu applications, such as controller/app.py.",
        epilog="Other settings come from MIRRORPLANE_* variables or the --config file.",
        allow_abbrev=False,
    )
    cli.add_argument("app", nargs="*", help="a file or module (default: Mirrorplane)")
    cli.add_argument("--app-lists", action="append", default=[], metavar="APP,APP")
    for flag, setting in _SETTING_OF.items():
        cli.add_argument(f"--{flag}", dest=setting)
    cli.add_argument("--ofp-listen-host", metavar="HOST")
    cli.add_argument("--ofp-tcp-listen-port", "--ofp-ssl-listen-port", metavar="PORT", type=int)
    cli.add_argument("--wsapi-host", metavar="HOST", help="of the dashboard and all HTTP routes")
    cli.add_argument("--wsapi-port", metavar="PORT", type=int)
    cli.add_argument("--observe-links", action="store_true", help="for your own applications; Mirrorplane always does")
    cli.add_argument("--verbose", action="store_true")
    cli.add_argument("--default-log-level", metavar="NUMBER", type=int, default=logging.INFO)
    cli.add_argument("--log-file", type=Path)
    cli.add_argument("--pid-file", type=Path)
    versions = f"Mirrorplane {version('mirrorplane')}, os-ken {version('os-ken')}"
    cli.add_argument("--version", action="version", version=f"ryu-manager of {versions}")
    return cli


def _refuse_flags(flags: list[str]) -> None:
    if flags:
        flag = flags[0].partition("=")[0]
        hints = (hint for pattern, hint in _FLAGS_INSTEAD.items() if re.fullmatch(pattern, flag))
        raise InputError(f"there is no {flag}: {next(hints, '--help lists the flags')}")


def _applications(names: list[str]) -> list[str]:
    """What to load. Ryu's own applications are not installed, so each is built in, is os-ken's, or is refused."""
    apps, built_in = [], set()
    for name in names or [_OUR_APP]:
        stock = re.search(r"(?:^|/)ryu[./](app|topology|controller|lib|services)[./]([\w./]+?)(?:\.py)?$", name)
        if not stock:
            if name.endswith(".py") and not Path(name).is_file():
                raise InputError(f"no such file: {name}")
            apps.append(name)
        elif stock[1] != "app" or re.match(r"ofctl\b", stock[2]):
            apps.append(f"os_ken.{stock[1]}.{stock[2].replace('/', '.')}")
        elif stock[2] in _BUILT_IN:
            built_in.add(stock[2])
        else:
            hint = next(hint for pattern, hint in _APPS_INSTEAD.items() if re.match(pattern, stock[2]))
            raise InputError(f"{name} is one of Ryu's own applications, which are not installed; {hint}")
    if built_in and not any(re.search(r"(^|/)controller[./]app(\.py)?$|^app\.py$", app) for app in apps):
        raise InputError(f"{min(built_in)} is served by Mirrorplane, which also forwards: add controller/app.py")
    if "ofctl_rest" in built_in:  # Whoever names it expects its routes to change flows.
        os.environ.setdefault(f"{PREFIX}FLOW_WRITES", "1")
    return apps


def _pass_on_settings(args: argparse.Namespace) -> None:
    """An application gets no arguments, so it finds them in the environment."""
    given = {setting: getattr(args, setting) for setting in _SETTING_OF.values()}
    os.environ.update({PREFIX + setting.upper(): value for setting, value in given.items() if value})
    if args.wsapi_host or args.wsapi_port is not None:
        host, port = Address.parse(load_settings().http)
        chosen = Address(args.wsapi_host or host, port if args.wsapi_port is None else args.wsapi_port)
        os.environ[f"{PREFIX}HTTP"] = str(chosen)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _open_files(args: argparse.Namespace) -> None:
    try:
        if args.pid_file:
            args.pid_file.write_text(str(os.getpid()))
        copies = [logging.FileHandler(args.log_file)] if args.log_file else []
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    logging.basicConfig(
        level=logging.DEBUG if args.verbose else args.default_log_level,
        format="%(asctime)s.%(msecs)03d %(message)s",
        datefmt="%H:%M:%S",
        handlers=[logging.StreamHandler(), *copies],
    )
    logging.getLogger("os_ken").setLevel(logging.DEBUG if args.verbose else logging.WARNING)


def _run(apps: list[str], args: argparse.Namespace) -> None:
    gc.set_threshold(20_000)  # The default scans the many objects of os-ken and SciPy again and again.
    from controller.openflow.framework import CONF, AppManager

    manager = AppManager.get_instance()
    try:
        manager.load_apps(apps)  # Before CONF is parsed, since an application may add options.
    except ModuleNotFoundError as error:
        if error.name != "ryu":
            raise InputError(str(error)) from None
        raise InputError(
            "an application imports ryu, and this is os-ken, its continuation: "
            "write os_ken for ryu, and OSKenApp for RyuApp"
        ) from None
    for app in apps:
        if app not in manager.applications_cls and not app.startswith("os_ken."):
            raise InputError(f"{app} defines no application")
    CONF(args=[], default_config_files=[])
    CONF.set_default("ofp_listen_host", "127.0.0.1")
    if args.ofp_listen_host:
        CONF.set_override("ofp_listen_host", args.ofp_listen_host)
    for option in ("ofp_tcp_listen_port", "ofp_ssl_listen_port"):
        CONF.set_override(option, args.ofp_tcp_listen_port)
    if "observe_links" in CONF:  # Only if an application uses the framework's discovery.
        CONF.set_override("observe_links", args.observe_links)
    runner = threading.Thread(target=AppManager.run_apps, args=([],), daemon=True)
    runner.start()
    runner.join()


if __name__ == "__main__":
    main()
