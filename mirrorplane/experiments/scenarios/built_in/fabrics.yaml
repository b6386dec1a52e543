format: 1
description: >-
  Should you buy an optical switch? Jobs of 16 hosts fill an optical fabric, and then a leaf-spine, an expander and a
  fat tree that each cost at least as much. Packed jobs have whole racks, and scattered ones share each rack with
  another job. Every arm has the same hosts, hears the same announcements, and may put the ranks in another order.
  For flexible jobs, every arm also chooses the rings.
fabric: optical:8x6
prices: 400g
steps: 8
seed: 700
settings:
  k: 16  # The expander needs this many paths to use its spare links.
  interval_s: 2  # Steps take many seconds, and fewer turns are quicker to simulate.
repeats: 3
arms:
  leafspine:
    description: every rack is cabled to every spine, and packets are sprayed evenly over them
    fabric: leafspine
    equal_cost: true
    spray: true
  optical:
    description: every uplink leads to an optical switch, which the controller sets for the jobs
  expander:
    description: racks are cabled straight to each other, in a good random wiring that never changes
    fabric: expander
    equal_cost: true
  fattree:
    description: three tiers of switches, and so twice the ports for each uplink; it sprays too
    fabric: fattree
    equal_cost: true
    spray: true
sweep:
  jobs:
    # Six connections can use all six uplinks.
    packed rings:
      - &ring {name: ring, kind: ring, hosts: 16, megabytes: 20, connections: 6, packed: true, copies: fill, announce: true, reorder: true}
    scattered rings:
      - {<<: *ring, packed: false}
    packed pipelines:
      - {<<: *ring, name: pipeline, kind: pipeline, megabytes: 20}
    packed all-to-all:
      - {<<: *ring, name: experts, kind: all-to-all, megabytes: 20, connections: 1}
    packed language models:
      - &llm
        <<: *ring
        name: llm
        kind: llm
        parallel: {dp: 4, pp: 2, tp: 2, sequence_parallel: true}
        model: {parameters: 24000000, hidden: 256, layers: 4, sequence: 1024, microbatches: 4, gradient_bytes: 2}
    flexible packed rings:
      - {<<: *ring, flexible: true}
    flexible scattered rings:
      - {<<: *ring, packed: false, flexible: true}
    flexible packed language models:
      - {<<: *llm, flexible: true}
  fabric: [optical:8x6, optical:16x6, optical:32x6]
