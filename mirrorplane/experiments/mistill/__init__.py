"""Mistill beyond one model: many seeds, the search for a recipe, the protocol, and the paper's figures."""
