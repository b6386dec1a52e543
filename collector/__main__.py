"""`python -m collector`: runs the collector from the settings, without the CLI and its slower imports."""

import sys

from collector.server import serve
from netmodel.errors import InputError
from runtime.settings import load_settings

try:
    if sys.argv[1:]:
        raise InputError("takes MIRRORPLANE_* variables and no arguments; for flags, run `mirrorplane collector`")
    serve(load_settings())
except InputError as error:
    print(f"collector: {error}", file=sys.stderr)
    sys.exit(2)
