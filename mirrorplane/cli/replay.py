"""`mirrorplane replay`"""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from mirrorplane.cli.options import Json, print_json


def command(
    recording: Annotated[Path, typer.Argument(help="A file that a controller wrote for the setting `record`.")],
    as_json: Json = False,
) -> None:
    """Feed a recorded run to the decision core, and check that it decides the same."""
    from netmodel.control.actions import Note
    from netmodel.control.recording import replay
    from netmodel.errors import InputError

    recorded, steps, actions, differs_at = 0, 0, Counter[str](), None
    try:
        with recording.open(encoding="utf-8", errors="replace") as lines:
            for replayed in replay(lines):
                recorded += 1
                if differs_at or not replayed.as_recorded:
                    differs_at = differs_at or replayed.line
                    continue
                steps += 1
                actions.update(type(action).__name__ for action in replayed.actions)
                for action in () if as_json else replayed.actions:
                    if isinstance(action, Note):
                        print(f"{replayed.time_s:9.3f} s  {action.kind}: {action.summary}")
    except (OSError, InputError) as error:
        raise InputError(f"{recording}: {getattr(error, 'strerror', error)}") from None
    if as_json:
        print_json({"steps": steps, "actions": actions, "differs_at_line": differs_at, "recorded_steps": recorded})
    else:
        ending = f"; the step on line {differs_at} differs" if differs_at else ""
        print(f"{steps:,} steps with {actions.total():,} actions are as recorded{ending}.")
        if differs_at:
            print(f"This version decides otherwise there, so the other {recorded - steps - 1:,} steps were only read.")
    if differs_at:
        raise typer.Exit(1)
