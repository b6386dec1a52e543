format: 1
description: Each link between the switches of a fat tree fails in turn, with no controller, while numbered packets run between all racks.
fabric: fattree:4
traffic:
  - {kind: probes, pairs: racks, interval_ms: 20}
arms:
  switches: {settings: {deployment: switches}}
  edge: {settings: {deployment: edge}}
faults:
  - {kind: link, target: [e1, a1], at_s: 2, seconds: 0.6}
  - {kind: link, target: [e1, a2], at_s: 3, seconds: 0.6}
  - {kind: link, target: [e2, a1], at_s: 4, seconds: 0.6}
  - {kind: link, target: [e2, a2], at_s: 5, seconds: 0.6}
  - {kind: link, target: [e3, a3], at_s: 6, seconds: 0.6}
  - {kind: link, target: [e3, a4], at_s: 7, seconds: 0.6}
  - {kind: link, target: [e4, a3], at_s: 8, seconds: 0.6}
  - {kind: link, target: [e4, a4], at_s: 9, seconds: 0.6}
  - {kind: link, target: [e5, a5], at_s: 10, seconds: 0.6}
  - {kind: link, target: [e5, a6], at_s: 11, seconds: 0.6}
  - {kind: link, target: [e6, a5], at_s: 12, seconds: 0.6}
  - {kind: link, target: [e6, a6], at_s: 13, seconds: 0.6}
  - {kind: link, target: [e7, a7], at_s: 14, seconds: 0.6}
  - {kind: link, target: [e7, a8], at_s: 15, seconds: 0.6}
  - {kind: link, target: [e8, a7], at_s: 16, seconds: 0.6}
  - {kind: link, target: [e8, a8], at_s: 17, seconds: 0.6}
  - {kind: link, target: [a1, c1], at_s: 18, seconds: 0.6}
  - {kind: link, target: [a1, c2], at_s: 19, seconds: 0.6}
  - {kind: link, target: [a2, c3], at_s: 20, seconds: 0.6}
  - {kind: link, target: [a2, c4], at_s: 21, seconds: 0.6}
  - {kind: link, target: [a3, c1], at_s: 22, seconds: 0.6}
  - {kind: link, target: [a3, c2], at_s: 23, seconds: 0.6}
  - {kind: link, target: [a4, c3], at_s: 24, seconds: 0.6}
  - {kind: link, target: [a4, c4], at_s: 25, seconds: 0.6}
  - {kind: link, target: [a5, c1], at_s: 26, seconds: 0.6}
  - {kind: link, target: [a5, c2], at_s: 27, seconds: 0.6}
  - {kind: link, target: [a6, c3], at_s: 28, seconds: 0.6}
  - {kind: link, target: [a6, c4], at_s: 29, seconds: 0.6}
  - {kind: link, target: [a7, c1], at_s: 30, seconds: 0.6}
  - {kind: link, target: [a7, c2], at_s: 31, seconds: 0.6}
  - {kind: link, target: [a8, c3], at_s: 32, seconds: 0.6}
  - {kind: link, target: [a8, c4], at_s: 33, seconds: 0.6}
