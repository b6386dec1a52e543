"""The pure model that every part shares: fabrics, circuits, flows, routes and the flow-level simulator."""
