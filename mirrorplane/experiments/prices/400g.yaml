# Links of 400 Gbit/s, in US dollars.
# Copy this file, put in your own quotes, and name the copy with --prices.
format: 1
currency: USD
switch_port: 1090  # Of a packet switch, at either end of a cable.
transceiver: 659  # One for each such port.
ocs_port: 520  # One for each uplink: an ingress and an egress.
# ocs_transceiver: 659  # If light that passes an OCS needs a dearer transceiver.
switch_port_watts: 20  # With its transceiver.
ocs_port_watts: 1
source: Prices at 400 Gbit/s, second-hand from the appendix of the MixNet paper. The watts are round estimates.
