"""`mirrorplane ocs`"""

import signal
import sys
from typing import Annotated

import typer

from mirrorplane.cli.options import Config


def command(
    size: Annotated[int, typer.Option(help="Ports a side: ingress is 1..N and egress N+1..2N.")] = 32,
    egresses: Annotated[int | None, typer.Option(help="Egress ports, if not as many as ingress ones.")] = None,
    restconf: Annotated[bool, typer.Option(help="Serve RESTCONF in place of SCPI, with the settings' login.")] = False,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="TCP port; 5025 unless set.")] = None,
    host: Annotated[str | None, typer.Option(help="Address to listen on; loopback unless set.")] = None,
    switching_ms: Annotated[float, typer.Option(help="How long a new connection stays dark.")] = 25.0,
    quirk: Annotated[
        list[str] | None,
        typer.Option(help="Take the other reading of an open question, or `all`. Repeatable."),
    ] = None,
    config: Config = None,
) -> None:
    """Run the OCS emulator alone."""
    from ocs_emulator.dialect import quirks_named
    from ocs_emulator.restconf import RestconfServer
    from ocs_emulator.server import Server
    from ocs_emulator.switch import OpticalSwitch
    from runtime.settings import Address, OcsAddress, load_settings

    settings = load_settings(config)
    configured = OcsAddress.parse(settings.ocs.split(",")[0]).address
    # The setting may name a real switch, which is no reason to open this one to the network.
    default_host = configured.host if configured.loopback else "127.0.0.1"
    address = Address(host or default_host, configured.port if port is None else port)
    switch = OpticalSwitch(size, switching_s=switching_ms / 1000, egresses=egresses)
    endings = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, endings)
    quirks = quirks_named(quirk or ())
    with RestconfServer(switch, address, settings.ocs_login) if restconf else Server(switch, address, quirks) as server:
        if not address.loopback and not restconf:
            print("SCPI has no login: whoever can reach this port controls the switch.", file=sys.stderr)
        protocol = "RESTCONF" if restconf else "SCPI"
        print(f"OCS emulator, {size} x {len(switch.egresses)}: {protocol} on {server.address}", flush=True)
        signal.sigwait(endings)
