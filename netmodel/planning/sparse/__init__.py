"""Planning for large fabrics. Work grows with the pairs of racks that send, and a swap costs only what it touches."""
