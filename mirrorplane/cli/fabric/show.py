"""`mirrorplane fabric show`"""

from collections.abc import Sequence

from mirrorplane.cli.options import Config, FabricArgument, Json, print_json


def command(
    fabric: FabricArgument = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """List a fabric's switches, hosts, links and initial circuits."""
    from mirrorplane.whatif import fabric_document
    from netmodel.fabric.topology import Topology
    from netmodel.formats.fabric_file import load_fabric
    from runtime.settings import load_settings

    shown = load_fabric(load_settings(config, fabric=fabric).fabric or "paper")
    if as_json:
        print_json(fabric_document(shown))
        return
    topology = Topology.initial(shown)
    print(
        f"{shown.name}: {len(shown.switches)} switches, {len(shown.hosts)} hosts, {len(shown.links)} fixed links, "
        f"{len(shown.circuits)} circuits on {len(shown.uplinks)} uplinks"
    )
    if not topology.connected:
        print(f"Its ToRs form {len(topology.islands)} groups that cannot reach each other.")
    leads_to = {host.port: f"host {host.name} ({host.ip})" for host in shown.hosts}
    leads_to |= {
        u.port: f"{u.ocs if len(shown.ocs) > 1 else 'OCS'} in {u.ingress}, out {u.egress}" for u in shown.uplinks
    }
    rows = []
    for port in sorted(shown.rate_mbps.keys() - {host.nic for host in shown.hosts}):
        far = topology.peer.get(port, "dark") if port in shown.trunks else ""
        rows.append((port.node, port.number, f"{shown.rate_mbps[port]:g}", leads_to.get(port, "fixed link"), far))
    _print_long_table(
        ("switch", "port", "Mbit/s", "cabled to", "far end"), sorted(rows, key=lambda r: shown.index[r[0]])
    )


def _print_long_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As `print_table` looks. That takes a millisecond a row, and a fabric may have 100,000 ports."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    head, *body = ("  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    print("", head, " " + "─" * (sum(widths) + 3 * len(widths) - 1), *body, sep="\n")
