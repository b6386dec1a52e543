"""Flows, their demand, and the rates that they get."""
