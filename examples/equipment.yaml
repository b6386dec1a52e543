# Three switches on ports 21..26 of a 32 x 32 OCS whose other ports belong to someone else.
format: 1
link_mbps: 10000
host_mbps: 25000
ocs_size: 32
switches:
  - name: rack-a
    dpid: 0x0000a0369f000001
    uplinks:
      - {port: 49, ingress: 21, egress: 53}
      - {port: 50, ingress: 22, egress: 54}
  - name: rack-b
    dpid: 0x0000a0369f000002
    uplinks:
      - {port: 49, ingress: 23, egress: 55}
      - {port: 50, ingress: 24, egress: 56}
  - name: rack-c
    dpid: 0x0000a0369f000003
    uplinks:
      - {port: 49, ingress: 25, egress: 57}
      - {port: 50, ingress: 26, egress: 58}
hosts:
  - {name: gpu1, switch: rack-a, port: 1, ip: 10.0.0.11}
  - {name: gpu2, switch: rack-b, port: 1, ip: 10.0.0.12}
  - {name: gpu3, switch: rack-c, port: 1, ip: 10.0.0.13}
circuits:
  - [rack-a, rack-b]
  - [rack-b, rack-c]
  - [rack-c, rack-a]
