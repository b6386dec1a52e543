"""The exact routing policies `lcp`, `minmax` and `wcmp`: routers themselves, and what Mistill learns from.

`layout` turns a fabric and its link state into arrays, `policies` solves many states at once, and `routers`
turns the answers into forwarding tables.
"""

from agents.routers.exact.routers import Lcp, MinMax, Wcmp

__all__ = ["Lcp", "MinMax", "Wcmp"]
