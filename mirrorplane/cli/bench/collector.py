"""`mirrorplane bench collector`"""

from dataclasses import asdict
from typing import Annotated

import typer

from mirrorplane.cli.options import Json, print_json, print_table


def command(
    rate: Annotated[int, typer.Option(min=1, max=1_000_000, help="Samples a second to offer.")] = 50_000,
    seconds: Annotated[int, typer.Option(min=1, max=60, help="How long to send.")] = 10,
    flows: Annotated[int, typer.Option(min=1, max=50_000, help="How many flows the samples belong to.")] = 240,
    as_json: Json = False,
) -> None:
    """Load a collector on one core with sFlow over loopback, while reading it as the controller does."""
    from mirrorplane.bench.collector import measure

    load = measure(rate, seconds, flows)
    if as_json:
        print_json(asdict(load))
        return
    rows = [
        ("samples offered a second", f"{load.offered_per_s:,.0f}"),
        ("samples lost", f"{load.samples_sent - load.samples_received:,} of {load.samples_sent:,}"),
        ("share of one core", f"{load.core_share:.0%}"),
        ("samples a second of CPU", f"{load.samples_per_cpu_s:,.0f}"),
        ("error of the total rate", f"{load.rate_error:+.1%}"),
        ("one reading, median", f"{load.read_ms:.1f} ms"),
        ("start-up", f"{load.start_s:.2f} s"),
    ]
    print_table(("collector", "measured"), rows)
