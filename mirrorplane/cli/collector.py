"""`mirrorplane collector`"""

from typing import Annotated

import typer

from mirrorplane.cli.options import Config


def command(
    sflow_port: Annotated[int | None, typer.Option(min=0, max=65535, help="UDP port; 6343 unless set.")] = None,
    http_port: Annotated[int | None, typer.Option(min=0, max=65535, help="TCP port; 8008 unless set.")] = None,
    sflow_host: Annotated[str | None, typer.Option(help="Address for sFlow; loopback unless set.")] = None,
    http_host: Annotated[
        str | None, typer.Option(help="Address for REST; beyond loopback, set a token and TLS.")
    ] = None,
    config: Config = None,
) -> None:
    """Run the sFlow collector alone."""
    from collector.server import serve
    from runtime.settings import Address, load_settings

    def address(setting: str, host: str | None, port: int | None) -> Address:
        configured = Address.parse(setting)
        return Address(host or configured.host, configured.port if port is None else port)

    settings = load_settings(config)
    sflow = address(settings.sflow, sflow_host, sflow_port)
    http = address(settings.collector, http_host, http_port)
    serve(settings.model_copy(update={"sflow": str(sflow), "collector": str(http)}))
