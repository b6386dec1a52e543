from pathlib import Path
from typing import Annotated

import typer


def command(folder: Annotated[Path, typer.Argument(file_okay=False, help="Where to put them.")]) -> None:
    """Make the CURVE keys that an agent beyond loopback needs."""
    import os

    from zmq.auth import create_certificates

    from netmodel.errors import InputError

    if any(folder.glob("*.key*")):
        raise InputError(f"{folder} already holds keys; give another folder")
    os.umask(0o077)
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("agent", "controller"):
        create_certificates(folder, name)
    print(f"Wrote keys to {folder}. Each side needs its own .key_secret file and the other's .key file.")
