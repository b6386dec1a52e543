"""`mirrorplane token`"""

from typing import Annotated

import typer

from mirrorplane.cli.options import Config


def command(
    name: Annotated[str, typer.Argument(help="Whose it is: a tenant, a queue or a cluster.")], config: Config = None
) -> None:
    """Print a token for training nodes. It can announce jobs and withdraw its own, and nothing else."""
    from netmodel.errors import InputError
    from runtime.http_access import node_token
    from runtime.settings import load_settings

    token = load_settings(config).token
    if not token:
        raise InputError("a node token is made from the controller's own: set MIRRORPLANE_TOKEN, or give --config")
    print(node_token(token, name))
