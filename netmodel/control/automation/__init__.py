"""Making traffic faster: moving heavy flows, and deciding when to rewire."""
