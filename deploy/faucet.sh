#!/usr/bin/env bash
# Builds .venv-faucet, for `mirrorplane bench peers`. Faucet pins its own os-ken, so it cannot share .venv.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

echo "Installing Faucet into .venv-faucet"
.venv/bin/python -m venv .venv-faucet
.venv-faucet/bin/pip install --quiet --disable-pip-version-check faucet==1.10.12 os-ken==3.1.0 eventlet==0.41.4
.venv-faucet/bin/faucet --version
