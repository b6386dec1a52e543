from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="Where to put them.")],
    name: Annotated[
        list[str] | None, typer.Option(help="A name or address by which others reach the services.")
    ] = None,
) -> None:
    """Make the certificates for TLS, and the agent's CURVE keys, that services beyond loopback need."""
    import os
    import socket

    from zmq.auth import create_certificates

    from netmodel.errors import InputError
    from runtime.certificates import write_certificates

    if any(folder.glob("*.key*")) or any(folder.glob("*.pem")):
        raise InputError(f"{folder} already holds keys; give another folder")
    names = [*(name or ()), socket.gethostname(), "localhost", "127.0.0.1", "::1"]
    usual_mask = os.umask(0o077)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_certificates(folder, names)
        for side in ("agent", "controller"):
            create_certificates(folder, side)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    finally:
        os.umask(usual_mask)
    print(f"# The certificate is for {', '.join(dict.fromkeys(names))}. These are the services' settings:")
    files = {"tls_key": "server-key.pem", "tls_cert": "server.pem", "tls_ca": "ca.pem", "http_ca": "ca.pem"}
    for key, file in (files | {"curve_keys": ""}).items():
        print(f"{key}: {(folder / file).resolve()}")
    print("# A training node needs only ca.pem. A switch needs that, switch.pem and switch-key.pem.")
