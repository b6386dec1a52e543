"""The `mirrorplane` command.

Each module here that defines `command` is a subcommand: `route.py` is `route`, and `bench/planners.py` is
`bench planners`. They import what they need when they run, so that `--help` answers at once.
"""

import gc
import importlib
import pkgutil
import sys
from types import ModuleType

import typer


def build() -> typer.Typer:
    app = typer.Typer(
        help="An SDN controller and testbed for data-centre networks with an optical circuit switch.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    return _with_commands(app, sys.modules[__name__])


def _with_commands(app: typer.Typer, package: ModuleType) -> typer.Typer:
    for found in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{found.name}")
        if found.ispkg:
            app.add_typer(
                _with_commands(typer.Typer(help=module.__doc__, no_args_is_help=True), module), name=found.name
            )
        elif hasattr(module, "command"):
            app.command(found.name)(module.command)
    return app


def main() -> None:
    gc.set_threshold(20_000)  # The default scans the routes of a large fabric again and again.
    try:
        build()()
    except (ValueError, RuntimeError) as error:
        from netmodel.errors import InputError, UserCodeError

        if not isinstance(error, InputError | UserCodeError):
            raise
        print(f"mirrorplane: {error}", file=sys.stderr)
        sys.exit(2)
