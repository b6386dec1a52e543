"""The `mirrorplane` command.

Each module here that defines `command` is a subcommand: `route.py` is `route`, and `bench_planners.py` is
`bench planners`. They import what they need when they run, so that `--help` answers at once.
"""

import importlib
import pkgutil
import sys

import typer

_GROUPS = {
    "bench": "Run a benchmark.",
    "fabric": "Look at a fabric.",
    "train": "Train a model.",
    "tune": "Search for hyper-parameters.",
}


def build() -> typer.Typer:
    app = typer.Typer(
        help="An SDN controller and testbed for data-centre networks with an optical circuit switch.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    groups = {name: typer.Typer(help=text, no_args_is_help=True) for name, text in _GROUPS.items()}
    for name, group in groups.items():
        app.add_typer(group, name=name)
    for found in pkgutil.iter_modules(__path__):
        if found.name.startswith("_"):
            continue
        module = importlib.import_module(f"{__name__}.{found.name}")
        if hasattr(module, "command"):
            parent, _, name = found.name.rpartition("_")
            groups.get(parent, app).command(name)(module.command)
    return app


def main() -> None:
    try:
        build()()
    except ValueError as error:
        from netmodel.errors import InputError

        if not isinstance(error, InputError):
            raise
        print(f"mirrorplane: {error}", file=sys.stderr)
        sys.exit(2)
