"""Readers of the files that users bring: YAML documents, fabrics, tables and traces."""
