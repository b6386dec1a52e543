# Any command is a workload. It runs on each of the job's hosts, with RANK, PEERS and more in its environment.
format: 1
description: Two hosts ping h1 in bursts, and after the third burst bulk TCP joins them.
fabric: paper
steps: 10
jobs:
  - name: pings
    hosts: [h3, h4]
    command: |
      for step in $(seq $STEPS); do
        ping -q -c 20 -i 0.01 10.0.0.1 && echo '{"event": "step"}'
      done
traffic:
  - {kind: tcp, pairs: [[h2, h5]], after_step: 3}
