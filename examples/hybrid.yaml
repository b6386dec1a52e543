# Four racks, each with one fixed link to a spine and two uplinks to the OCS.
format: 1
link_mbps: 20
switches:
  - {name: s1, uplinks: 2}
  - {name: s2, uplinks: 2}
  - {name: s3, uplinks: 2}
  - {name: s4, uplinks: 2}
  - spine
hosts:
  - {name: h1, switch: s1}
  - {name: h2, switch: s2}
  - {name: h3, switch: s3}
  - {name: h4, switch: s4}
links:
  - {a: s1, b: spine, mbps: 10}
  - {a: s2, b: spine, mbps: 10}
  - {a: s3, b: spine, mbps: 10}
  - {a: s4, b: spine, mbps: 10}
circuits:
  - [s1, s2]
  - [s1, s2]
  - [s3, s4]
  - [s3, s4]
