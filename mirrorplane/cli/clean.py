"""`mirrorplane clean`"""

from mirrorplane.cli.options import Json, print_json


def command(as_json: Json = False) -> None:
    """Remove what a killed run left, and nothing else."""
    from mirrorplane.lab.scratch import remove_abandoned

    removed = remove_abandoned()
    if as_json:
        print_json({"removed": [str(folder) for folder in removed]})
        return
    for folder in removed:
        print(f"Removed {folder}")
    if not removed:
        print("Nothing to remove. A testbed's processes, bridges and interfaces go with it, even when it is killed.")
