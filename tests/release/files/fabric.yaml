# Every key of a fabric file, in its long and its short form.
format: 1
link_mbps: 100
host_mbps: 400
ocs_size: 8
switches:
  - name: rack-a
    dpid: 0x0000a0369f000001
    uplinks:
      - {port: 49, ingress: 1, egress: 16, mbps: 200}
      - {port: 50, ingress: 2}
  - name: rack-b
    dpid: 22
    uplinks:
      - {port: 49, ingress: 3}
      - {port: 50, ingress: 4}
  - {name: rack-c, uplinks: 2}
  - spine
hosts:
  - {name: gpu1, switch: rack-a, port: 7, ip: 10.0.0.11, mbps: 250}
  - {name: gpu2, switch: rack-b}
  - {name: gpu3, switch: rack-c}
links:
  - {a: rack-a, b: spine, a_port: 48, b_port: 5, mbps: 10}
  - [rack-b, spine]
circuits:
  - {a: rack-a, b: rack-b, a_port: 50, b_port: 49}
  - [rack-b, rack-c]
  - [rack-c, rack-a]
