format: 1
description: >-
  Should you buy an optical switch? Jobs of 16 hosts fill an optical fabric, and then a leaf-spine, an expander and a
  fat tree that each cost at least as much. Packed jobs have whole racks, and scattered ones share each rack with
  another job. Every arm has the same hosts, hears the same announcements, and may put the ranks in another order.
fabric: optical:8x6
prices: 400g
steps: 20
repeats: 3
arms:
  leafspine:
    description: every rack is cabled to every spine
    fabric: leafspine
    equal_cost: true
  optical:
    description: every uplink leads to an optical switch, which the controller sets for the jobs
  expander:
    description: racks are cabled straight to each other, in a good random wiring that never changes
    fabric: expander
    equal_cost: true
  fattree:
    description: three tiers of switches, and so twice the ports for each uplink
    fabric: fattree
    equal_cost: true
sweep:
  jobs:
    # Twelve connections divide evenly over the uplinks of the leaf-spine and of the optical fabric.
    packed rings:
      - &ring {name: ring, kind: ring, hosts: 16, megabytes: 2, connections: 12, packed: true, copies: fill, announce: true, reorder: true}
    scattered rings:
      - {<<: *ring, packed: false}
    packed pipelines:
      - {<<: *ring, name: pipeline, kind: pipeline, megabytes: 4}
    packed all-to-all:
      - {<<: *ring, name: experts, kind: all-to-all, megabytes: 4, connections: 1}
    packed language models:
      - &llm
        <<: *ring
        name: llm
        kind: llm
        connections: 4
        parallel: {dp: 4, pp: 2, tp: 2}
        model: {parameters: 4000000, hidden: 128, layers: 2, sequence: 512, microbatches: 4}
  fabric: [optical:8x6, optical:16x6, optical:32x6, optical:64x6]
