"""Routes and routers: placing heavy flows, repairing routes, and turning them into rules."""
