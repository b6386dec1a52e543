#!/usr/bin/env bash
# The only part of the set-up that runs as root: installs the named packages, and starts or restarts no service.
# The testbed runs Open vSwitch daemons of its own, and has no use for the system's.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1

policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod +x $policy
fi
had_openvswitch=$(command -v ovs-vswitchd || true)

apt-get update -qq
apt-get install -qq --yes --no-install-recommends --no-upgrade "$@" >/dev/null

if [ -z "$had_openvswitch" ] && [ -d /run/systemd/system ]; then
    systemctl disable --quiet openvswitch-switch
fi
