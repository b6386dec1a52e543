"""Look at a fabric."""
