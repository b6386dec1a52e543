"""Fabrics, their circuits, and the topologies that the two form."""
