"""Fabrics from other tools: GraphML, NetworkX's node-link JSON and Mininet's `Topo`.

Each is read into a `Graph`, and `meaning` turns any graph into what a fabric file would say.
"""
