format: 1
description: >-
  Faults drawn from the seed hit links, switches, the optics and every service, also in the middle of rewires.
  Switches also refuse rules, stall and hold foreign rules. After each fault, all connected racks must talk again
  within 2 s, and tables and circuits must be as desired. A restart outside a rewire must cost no packet and no
  flow change. Lost probes and lost sFlow must cost no packet, and must show in the status.
fabric: optical:6x3
steps: 150  # Faults: five of each kind.
driver: mirrorplane.experiments.chaos.drive:drive
# The agent computes lcp's routes, so its faults matter. Faults are short, so the quarantine is too.
# The optics are quick, so not even the first circuit is waited for long.
settings: {router: lcp, planner: search, quarantine_s: 0.5, light_timeout_s: 1.2}
traffic:
  - {kind: probes, pairs: racks, interval_ms: 20}
  # All three fit on one link, so only a fault can lose a probe.
  - {kind: udp, pairs: [[h1, h3], [h2, h5], [h6, h4]], load: 0.25}
arms:
  chaos:
