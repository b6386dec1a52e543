# Links of 100 Gbit/s, in US dollars.
# Copy this file, put in your own quotes, and name the copy with --prices.
format: 1
currency: USD
switch_port: 187  # Of a packet switch, at either end of a cable.
transceiver: 99  # One for each such port.
ocs_port: 520  # One for each uplink: an ingress and an egress.
# ocs_transceiver: 99  # If light that passes an OCS needs a dearer transceiver.
switch_port_watts: 7  # With its transceiver.
ocs_port_watts: 1
source: Prices at 100 Gbit/s, second-hand from the appendix of the MixNet paper. The watts are round estimates.
