"""`mirrorplane job withdraw`"""

from typing import Annotated
from urllib.parse import quote

import typer

from mirrorplane.cli.options import Config, Http

_TIMEOUT_S = 300.0  # It waits for a rewire that is under way.


def command(
    name: Annotated[str, typer.Argument(help="The job's name.")], http: Http = None, config: Config = None
) -> None:
    """Tell the controller that a job has ended."""
    from mirrorplane.api_client import ApiClient

    with ApiClient.of(http, config) as api:
        api.call("DELETE", f"jobs/{quote(name, safe='')}", timeout_s=_TIMEOUT_S)
    print(f"The job {name} is withdrawn.")
