"""The collector's side: flow rates from sFlow."""
