# Settings for all three services. Copy this to /etc/mirrorplane, with a fabric file like examples/equipment.yaml.
format: 1
fabric: equipment.yaml
journal: /var/lib/mirrorplane/journal.sqlite
agent: 127.0.0.1:5555

# Put the OCS's address here, and this machine's on the management network for the other two.
ocs: 127.0.0.1:5025
openflow: 127.0.0.1:6653
sflow: 127.0.0.1:6343

# Beyond loopback, OpenFlow and HTTP need TLS. `mirrorplane keys /etc/mirrorplane/keys --name ADDRESS` makes these files.
# tls_key: keys/server-key.pem
# tls_cert: keys/server.pem
# tls_ca: keys/ca.pem
# http_ca: keys/ca.pem

# No mirror moves until you remove this line.
advise_only: true
