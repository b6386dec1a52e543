#!/usr/bin/env bash
# Inside the test VM. A system Open vSwitch forwards pings throughout the tests, and must not lose one.
set -euo pipefail
python=$(readlink -f .venv/bin/python)
mount -t tmpfs tmpfs /tmp
# The root has no cache, so programs come from a second view of it that has. The checkout may be under /tmp.
mount --mkdir -t 9p -o ro,trans=virtio,msize=512000,cache=loose host /run/host
for folder in /usr "${python%/bin/*}" "$PWD"; do mount --mkdir --bind "/run/host$folder" "$folder"; done
cd "$PWD"
export PATH="$PWD/.venv/bin:/usr/sbin:/usr/bin:/sbin:/bin" HOME=/run/home TMPDIR=/run/tests CI=true
mkdir -p $HOME $TMPDIR /run/openvswitch
mount -t tmpfs tmpfs /var/log
mkdir /var/log/openvswitch
modprobe --dirname .venv-vm/kernel --all openvswitch veth tun sch_tbf sch_ingress cls_u32 act_mirred tcp_bbr tcp_diag
ip link set dev lo up

sleep 10 # Started in a machine's first seconds, Open vSwitch 3.1.0 forwards nothing.
ovsdb-tool create /run/openvswitch/conf.db
ovsdb-server /run/openvswitch/conf.db --remote=punix:/run/openvswitch/db.sock --pidfile --detach -vconsole:err
ovs-vsctl --no-wait init
ovs-vswitchd --pidfile --detach -vconsole:err
# It has the names of the testbed's first switch. Its one rule drops nothing, and without it nothing passes.
ovs-vsctl add-br s1 -- set-fail-mode s1 secure
ovs-ofctl add-flow s1 actions=normal
for i in 1 2; do
    ip netns add bystander$i
    ip link add name s1-eth$i up type veth peer name eth0 netns bystander$i
    ip -n bystander$i address add 10.0.0.$i/24 dev eth0
    ip -n bystander$i link set dev eth0 up
    ovs-vsctl add-port s1 s1-eth$i
done
forwarding() {
    ip netns exec bystander1 ping -q -c 1 -w 60 10.0.0.2 >/dev/null && return
    echo "The system's bridge does not forward" >&2
    return 1
}
forwarding
ip netns exec bystander1 ping -i 0.2 10.0.0.2 >/run/pings &
pinger=$!

status=0
TEST_DATAPATH=kernel python -m pytest -v -p no:cacheprovider --timeout $((300 * TEST_PATIENCE)) "$@" || status=$?

kill $pinger
# A lost ping leaves a hole in the sequence numbers.
read -r answered sent < <(awk -F 'icmp_seq=' '/bytes from/ { n++; last = $2 + 0 } END { print n + 0, last + 0 }' /run/pings)
echo "The system's bridge, on Linux $(uname -r): $answered of $sent pings answered"
forwarding && [ "$answered" = "$sent" ] || status=1
exit $status
