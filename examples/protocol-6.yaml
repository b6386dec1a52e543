format: 1
description: The experiment `protocol` on 45 switches, with slower links and fewer probes, so that two cores can carry it.
fabric: fattree:6@0.5
congestion_control: cubic
traffic:
  - {kind: tcp, pairs: permutation, seconds: 8}
  - {kind: probes, pairs: permutation, interval_ms: 100, at_s: 11, seconds: 10}
faults:
  - {kind: link, at_s: 13, seconds: 1, count: 3, every_s: 2}
arms:
  switches: {settings: {deployment: switches}}
  edge: {settings: {deployment: edge}}
