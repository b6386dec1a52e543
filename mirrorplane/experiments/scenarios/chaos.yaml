format: 1
description: >-
  Faults drawn from the seed hit links, switches, the optics and every service, also in the middle of rewires.
  After each, all connected racks must talk again within 2 s, and tables and circuits must be as desired. A
  restart outside a rewire must cost no packet and no flow change.
fabric: optical:6x3
steps: 105  # Faults: five of each kind.
driver: mirrorplane.experiments.chaos.drive:drive
# The agent computes lcp's routes, so its faults matter. Faults are mended at once, so a port is soon tried again.
settings: {router: lcp, planner: search, quarantine_s: 0.5}
traffic:
  - {kind: probes, pairs: racks, interval_ms: 20}
  # All three fit on one link, so only a fault can lose a probe.
  - {kind: udp, pairs: [[h1, h3], [h2, h5], [h6, h4]], load: 0.25}
arms:
  chaos:
