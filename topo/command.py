"""The testbed's command line, for a person at the prompt or for a program that drives it."""

import argparse
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from netmodel.errors import InputError, explain
from netmodel.fabric.model import Fabric
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.deployment import Deployment
from runtime.settings import Address, Settings, load_settings
from topo.errors import TestbedError
from topo.habits import mn_flags
from topo.network import Testbed
from topo.optics.emulated import served_at
from topo.options import Options
from topo.prompt import Prompt
from topo.remote import server as remote
from topo.remote.wire import Wire
from topo.system.devices import Devices
from topo.system.isolation import NetworkNamespace, run_isolated
from topo.system.programs import as_user, missing_packages, search_path

_ADDRESSES = ("openflow", "ocs", "collector", "sflow")


def main() -> int:
    parser = argparse.ArgumentParser(
        "testbed.py", description="Mininet, the OCS emulator and the collector, then the Mininet prompt."
    )
    parser.add_argument("--fabric", help="paper (the default), optical:NxD, fattree:K, each with @MBPS, or a file")
    parser.add_argument("--config", type=Path, help="A YAML file of settings")
    parser.add_argument("--deployment", help=Settings.model_fields["deployment"].description)
    for name in _ADDRESSES:
        parser.add_argument(f"--{name}", metavar="ADDRESS", help=Settings.model_fields[name].description)
    for name, field in Options.model_fields.items():
        parser.add_argument(f"--{name.replace('_', '-')}", help=field.description)
    parser.add_argument("--no-collector", action="store_true", help="Start none: sFlow-RT is at those addresses")
    parser.add_argument("--driver", help=argparse.SUPPRESS)
    mn_flags.add_to(parser)
    arguments = parser.parse_args()
    os.environ["PATH"] = search_path()
    if arguments.driver:
        return _explained(partial(_for_program, arguments.driver))
    return _explained(partial(_for_person, arguments))


def _for_person(arguments: argparse.Namespace) -> int:
    mn = mn_flags.read(arguments)
    given = {name: value for name, value in vars(arguments).items() if value is not None} | mn.given
    settings = load_settings(
        arguments.config, os.environ, **{name: given.get(name) for name in ("fabric", "deployment", *_ADDRESSES)}
    )
    try:
        options = Options(**{name: given[name] for name in Options.model_fields.keys() & given.keys()})
    except ValidationError as error:
        raise InputError(explain(error)) from None
    fabric = _checked(settings, options)
    optics = ",".join(map(str, served_at(fabric, settings, options).values()))

    alone = settings.deployment != "controller"

    def work(machine: NetworkNamespace) -> int:
        collector = None if arguments.no_collector or alone else _start_collector(settings, machine)
        network = Testbed(fabric, settings, options, machine)
        if collector:
            _await_collector(collector, settings, machine)
        print(
            f"*** {fabric.name}: {len(fabric.switches)} switches, {len(fabric.hosts)} hosts, "
            f"{network.openvswitch.datapath} datapath, TCP {network.congestion_control}"
        )
        print(
            f"*** No controller: Mistill decides at the {settings.deployment}. Try: mirrorplane status"
            if alone
            else f"*** Controller expected at {settings.openflow}; collector at {settings.collector}"
            + (f"; OCS at {optics} (try: circuits)" if fabric.uplinks else "")
            + f"\n*** In another terminal: {network.controller_command}",
            flush=True,
        )
        for note in mn.notes:
            print(f"*** {note}", flush=True)
        Prompt(network, mn.commands, arguments.verbosity)
        return 0

    return run_isolated(lambda machine: _explained(partial(work, machine)))


def _for_program(path: str) -> int:
    """The driver's first line says what to build. The testbed ends when the driver's socket closes."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    wire = Wire(connection)
    order = next(iter(wire))
    settings, options = Settings(**order["arguments"]["settings"]), Options(**order["arguments"]["options"])

    def complain(error: Exception) -> None:
        wire.send(remote.refusal(order, error))

    def work(fabric: Fabric, machine: NetworkNamespace) -> int:
        remote.serve(Testbed(fabric, settings, options, machine), wire, order)
        return 0

    def start() -> int:
        fabric = _checked(settings, options)
        return run_isolated(lambda machine: _explained(partial(work, fabric, machine), complain))

    return _explained(start, complain)


def _checked(settings: Settings, options: Options) -> Fabric:
    """The fabric, after every check that can be made without building it."""
    fabric = load_fabric(settings.fabric or "paper")
    Devices.of(fabric)
    if Deployment.of(fabric, settings) and (options.limits_openflow or options.flow_limit):
        raise InputError("the switches' limits are for a controller to meet, and this deployment has none")
    tls = [options.switch_key, options.switch_cert, settings.tls_ca]
    if any(tls) and not all(path and path.is_file() for path in tls):
        raise InputError("OpenFlow over TLS needs three files: --switch-key, --switch-cert and the tls_ca setting")
    if any(tls) and options.limits_openflow:
        raise InputError("the switches' limits need plain OpenFlow, since the testbed cannot read messages inside TLS")
    served_at(fabric, settings, options)
    if os.geteuid():
        raise TestbedError("the testbed needs root: sudo python topo/testbed.py")
    if missing := missing_packages():
        raise TestbedError(f"this machine lacks {', '.join(missing)}; ./run setup installs what is needed")
    return fabric


def _start_collector(settings: Settings, machine: NetworkNamespace) -> subprocess.Popen[bytes]:
    user = as_user(int(os.environ.get("SUDO_UID", 0)), int(os.environ.get("SUDO_GID", 0)))
    with machine.entered():
        if _listening(settings.collector):
            raise TestbedError(
                f"{settings.collector} is in use, perhaps by another testbed; see --help for other addresses"
            )
        return subprocess.Popen(
            [*user, sys.executable, "-P", "-m", "collector"],
            env=os.environ | settings.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )


def _await_collector(collector: subprocess.Popen[bytes], settings: Settings, machine: NetworkNamespace) -> None:
    with machine.entered():
        while not _listening(settings.collector):
            if collector.poll() is not None:
                raise TestbedError("the collector did not start")
            time.sleep(0.05)


def _listening(address: str) -> bool:
    try:
        socket.create_connection(Address.parse(address), timeout=1).close()
    except OSError:
        return False
    return True


def _explained(work: Callable[[], int], tell: Callable[[Exception], None] | None = None) -> int:
    try:
        return work()
    except (InputError, TestbedError) as error:
        if tell:
            tell(error)
        else:
            print(f"testbed: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1


if __name__ == "__main__":
    sys.exit(main())
