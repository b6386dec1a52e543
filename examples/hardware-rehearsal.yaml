# The `paper` fabric, with each switch's sFlow named as hardware needs it.
format: 1
switches:
  - {name: s1, uplinks: 2, sflow: {agent: 198.18.0.1, ifindex_offset: 1258293248}}
  - {name: s2, uplinks: 2, sflow: {agent: 198.18.0.2, ifindex_offset: 1258293248}}
  - {name: s3, uplinks: 2, sflow: {agent: 198.18.0.3, ifindex_offset: 1258293248}}
  - {name: s4, uplinks: 2, sflow: {agent: 198.18.0.4, ifindexes: {1: 1001, 2: 1002, 3: 7}}}
hosts:
  - {name: h1, switch: s1}
  - {name: h2, switch: s2}
  - {name: h3, switch: s3}
  - {name: h4, switch: s4}
  - {name: h5, switch: s1}
  - {name: h6, switch: s2}
circuits: [[s1, s3], [s3, s2], [s2, s4], [s4, s1]]
