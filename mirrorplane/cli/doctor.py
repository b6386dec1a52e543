"""`mirrorplane doctor`"""

from typing import Annotated

import typer

from mirrorplane.cli.options import Config, FabricName, Json, print_json


def command(
    config: Config = None,
    fabric: FabricName = None,
    equipment: Annotated[
        bool | None,
        typer.Option(
            "--equipment/--machine",
            help="What to check. Unset: the equipment if the settings name a fabric file or an address.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Say what this machine lacks or, given settings, check each endpoint and the cabling. It changes nothing."""
    from controller.checkup import check_equipment
    from mirrorplane.lab.machine import check_machine
    from netmodel.fabric.builtin import builtin
    from runtime.settings import load_settings

    settings = load_settings(config, fabric=fabric)
    if equipment is None:
        addressed = settings.model_fields_set & {"ocs", "collector", "agent", "http"}
        equipment = bool(config or addressed or not builtin(settings.fabric or "paper"))
    findings = check_equipment(settings) if equipment else check_machine(settings)
    well = all(finding.ok for finding in findings)
    if as_json:
        print_json({"ok": well, "findings": [finding._asdict() for finding in findings]})
    else:
        for part, ok, detail in findings:
            printable = "".join(letter if letter.isprintable() else "?" for letter in detail)
            print(f"{'ok  ' if ok else 'FAIL'}  {part:<11} {printable}")
    if not well:
        raise typer.Exit(1)
