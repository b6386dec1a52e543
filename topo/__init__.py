"""The testbed: a fabric made real with Mininet, Open vSwitch and shaped veth links.

`testbed.py` is the command. It moves into namespaces of its own (`isolation`), builds the network (`network`,
`openvswitch`, `fibres`), carries OpenFlow and sFlow out to the machine (`relay`), and then takes orders from
a person (`prompt`) or a program (`remote`). `workloads/` holds what runs on the hosts.
"""
