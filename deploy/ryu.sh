#!/usr/bin/env bash
# Builds .venv-ryu: Ryu 4.34 and its own ryu-manager, on top of the packages in .venv. Safe to repeat.
set -euo pipefail
script=$(readlink -f "$0")
cd "$(dirname "$script")/.."
wanted=$({ pwd -P; cat "$script"; } | sha256sum)
[ "$(cat .venv-ryu/installed 2>/dev/null)" != "$wanted" ] || exit 0

packages_of() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
pip() {
    .venv/bin/pip --python .venv-ryu install --quiet --no-compile --no-deps --disable-pip-version-check "$@"
}

echo "Installing Ryu 4.34 into .venv-ryu"
.venv/bin/python -m venv --clear --without-pip .venv-ryu
# Ryu's build needs a function that later releases of setuptools dropped. Its other dependencies are in .venv.
pip setuptools==67.6.1 wheel==0.45.1 pbr==6.1.1 eventlet==0.41.0 dnspython==2.9.2 tinyrpc==1.0.4
pip --no-build-isolation ryu==4.34
# Ryu imports a name that eventlet dropped in 0.30.3. Its repository has the same fix, never released.
sed -i 's/from eventlet.wsgi import ALREADY_HANDLED/ALREADY_HANDLED = None/' "$(packages_of .venv-ryu)/ryu/app/wsgi.py"
echo "import site; site.addsitedir('''$(packages_of .venv)''')" >"$(packages_of .venv-ryu)/mirrorplane.pth"
.venv-ryu/bin/python -W ignore -m ryu.cmd.manager --version
echo "$wanted" >.venv-ryu/installed
