format: 1
description: >-
  Every rack sends TCP to the next but one, to which it has no circuit, on optics that take seconds to light.
  Numbered packets between all racks show whether any pair is cut off. The controller is told nothing of the optics.
fabric: optical:6x3@4
congestion_control: cubic
traffic:
  - {kind: tcp, pairs: [[h1, h3], [h2, h4], [h3, h5], [h4, h6], [h5, h1], [h6, h2]], connections: 3, seconds: 90}
  - {kind: probes, pairs: racks, interval_ms: 100, seconds: 90}
arms:
  reroute:
    description: routes move, and circuits stay
    settings: {planner: static}
  3-seconds:
    equipment: {switching_s: 3}
  6-seconds:
    equipment: {switching_s: 6}
