"""Wirings as arrays, and a beam search over them: how the agents see small fabrics, and propose circuits for them."""
