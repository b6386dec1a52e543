"""One end of an iperf stream: UDP at a fixed rate, or bulk TCP. The receiver reports what arrives."""

import argparse
import math
import subprocess
import sys
import threading
from queue import SimpleQueue

from topo.workloads.lifecycle import begin, emit, parser

REPORT_S = 0.25
DATAGRAM_BYTES = 1470
DATAGRAM_FRAME_BYTES = DATAGRAM_BYTES + 42  # With the UDP, IP and Ethernet headers, which shapers count.


def _command(given: argparse.Namespace) -> list[str]:
    command = ["iperf", "-p", str(given.port), "-y", "C", "-t", str(math.ceil(given.limit_s))]
    if given.udp_mbps:
        command += ["-u", "-l", str(DATAGRAM_BYTES)]
    if not given.to:
        return [*command, "-s", "-B", given.ip, "-i", str(REPORT_S)]
    payload_mbps = (given.udp_mbps or 0) * DATAGRAM_BYTES / DATAGRAM_FRAME_BYTES or (given.tcp_mbps or 0) * 1448 / 1514
    if payload_mbps:
        command += ["-b", str(round(payload_mbps * 1e6 / given.connections))]
    if not given.udp_mbps:
        # What is still buffered at the end would load the links for seconds, and large writes would come in bursts.
        command += ["-w", f"{max(16, 128 // given.connections)}K", *["-l", "8K"] * bool(payload_mbps)]
    if given.connections > 1:
        return [*command, "-c", given.to, "-P", str(given.connections)]
    # A fixed source port makes switches that hash connections treat every run alike.
    return [*command, "-c", given.to, "-B", f"{given.ip}:{given.port + 1}"]


def _report(iperf: subprocess.Popen[str], receiving: bool) -> None:
    reported: set[str] = set()
    for line in iperf.stdout or ():
        cells = line.split(",")
        if len(cells) < 9:
            print(line, end="", flush=True)
        # Each connection's last line sums up its others, and lines with no port sum up the connections.
        elif receiving and cells[4] != "0" and (cells[4] not in reported or not cells[6].startswith("0.0-")):
            emit("received", bytes=int(cells[7]))
            reported.add(cells[4])


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--ip", required=True, help="this host's address")
    options.add_argument("--to", metavar="IP", help="send to this host; without it, receive")
    options.add_argument("--udp-mbps", type=float, help="UDP at this rate, headers included; else TCP")
    options.add_argument("--tcp-mbps", type=float, help="pace TCP at this rate, headers included")
    options.add_argument("--connections", type=int, default=1, help="share the stream among this many")
    given = options.parse_args()

    def start() -> subprocess.Popen[str]:
        return subprocess.Popen(_command(given), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    statuses: SimpleQueue[int] = SimpleQueue()  # The first to come is ours: 0 if we are stopped, or else iperf's.
    server = None if given.to else start()
    begin(given, lambda: statuses.put(0))
    iperf = server or start()

    def follow() -> None:
        _report(iperf, server is not None)
        statuses.put(iperf.wait())

    threading.Thread(target=follow, daemon=True).start()
    status = statuses.get()
    iperf.kill()
    iperf.wait()
    sys.exit(status)


if __name__ == "__main__":
    main()
