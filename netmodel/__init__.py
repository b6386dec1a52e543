"""The pure model that every part shares. It has no sockets, no clock and no torch."""
