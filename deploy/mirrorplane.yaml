# Settings for all three services. Copy this to /etc/mirrorplane, with a fabric file like examples/equipment.yaml.
format: 1
fabric: equipment.yaml
journal: /var/lib/mirrorplane/journal.sqlite
agent: 127.0.0.1:5555

# Put the OCS's address here, and this machine's on the management network for the other two.
ocs: 127.0.0.1:5025
openflow: 127.0.0.1:6653
sflow: 127.0.0.1:6343

# No mirror moves until you remove this line.
advise_only: true
