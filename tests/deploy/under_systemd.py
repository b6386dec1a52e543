"""The three units under a real systemd, in a Debian container: the first release, an upgrade, and crashes.

`./run test-systemd` runs this as root. The container shares loopback with a testbed, whose switches it controls.
"""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
import yaml

from mirrorplane import Lab, Settings
from tests.netmodel.control.world import SWAPPED
from tests.topo.live import CHECKOUT, LIMIT_S, eventually, processes

pytestmark = pytest.mark.mininet

RELEASE = "27d42f0"
DEBIAN = CHECKOUT / ".venv-systemd"
UNITS = [f"mirrorplane-{name}" for name in ("collector", "agent", "controller")]


def output(*argv, **options):
    return subprocess.run(argv, check=True, text=True, stdout=subprocess.PIPE, **options).stdout.strip()


def debian():
    """This machine's release, from the mirror that apt uses. It is kept for the next run."""
    if not DEBIAN.exists():
        suite, partial = platform.freedesktop_os_release()["VERSION_CODENAME"], f"{DEBIAN}-partial"
        mirror = output("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Release: {suite}").split()[0]
        shutil.rmtree(partial, ignore_errors=True)
        output("debootstrap", "--variant=minbase", "--include=systemd,dbus,python3-venv", suite, partial, mirror)
        os.rename(partial, DEBIAN)
    return DEBIAN


def wheel(revision, folder):
    """Of a commit, or with None of the files as they are. Returns its path in the container."""
    source = folder / (revision or "checkout")
    source.mkdir()
    archive = ["git", "archive", revision or output("git", "stash", "create", cwd=CHECKOUT) or "HEAD"]
    subprocess.run(["tar", "-x", "-C", source], input=subprocess.check_output(archive, cwd=CHECKOUT), check=True)
    output(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    return Path("/mnt") / next(source.glob("dist/*.whl")).relative_to(folder)


@contextmanager
def container(folder):
    """Yields a function that runs a shell command in it. The checkout's libraries save installing them again."""
    shutil.copytree(
        debian(), root := folder.parent / "root", symlinks=True, ignore=lambda at, names: names * at.endswith("/dev")
    )
    binds = [f"--bind-ro={folder}:/mnt", f"--bind-ro={sysconfig.get_path('purelib')}:/opt/libraries"]
    boot = ["systemd-nspawn", "--boot", "--register=no", "--keep-unit", "--console=passive", "-D", root, *binds]
    with subprocess.Popen(boot, stdin=subprocess.DEVNULL) as spawner:

        def init():
            children = (pid for pid, parent in processes().items() if parent == spawner.pid)
            return next((pid for pid in children if Path(f"/proc/{pid}/root/run/systemd/private").exists()), None)

        try:
            enter = ["nsenter", "-t", str(eventually(init)), "-a", "env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-ec"]
            yield lambda command: output(*enter, command)
        finally:
            spawner.terminate()


def well(lab):
    try:
        return lab.api("GET", "/api/status")["healthy"]
    except requests.RequestException:
        return False


def test_the_services_come_through_an_upgrade_and_crashes_without_losing_a_packet(tmp_path):
    (folder := tmp_path / "files").mkdir()
    old, new = wheel(RELEASE, folder), wheel(None, folder)
    install = "/opt/mirrorplane/bin/pip install --quiet --no-index --no-deps --force-reinstall"
    with Lab(Settings(fabric="optical:6x3"), controller=None, services=False) as lab, container(folder) as shell:
        settings = yaml.safe_load((CHECKOUT / "deploy/mirrorplane.yaml").read_text()) | {"advise_only": False}
        settings |= lab.settings.model_dump(
            include={"fabric", "openflow", "http", "ocs", "collector", "sflow", "agent"}
        )
        (folder / "mirrorplane.yaml").write_text(yaml.safe_dump(settings))
        shell(f"""
            python3 -m venv /opt/mirrorplane
            {install} {old}
            echo /opt/libraries >$(echo /opt/mirrorplane/lib/python3*/site-packages)/libraries.pth
            useradd --system mirrorplane
            install -D -t /etc/mirrorplane -m 644 /mnt/mirrorplane.yaml
            install -t /etc/systemd/system -m 644 /mnt/{RELEASE}/deploy/systemd/*.service
            systemctl enable --now {" ".join(UNITS)}""")
        eventually(lambda: well(lab), 3 * LIMIT_S)
        lab.api("POST", "/api/rewire", {"circuits": SWAPPED})
        circuits, entries = lab.ocs.circuits(), lab.journal()
        ping = lab.start("h1", ["ping", "-i", 0.01, "-w", 900, lab.fabric.host["h3"].ip])

        shell(f"""
            {install} {new}
            install -t /etc/systemd/system -m 644 /mnt/checkout/deploy/systemd/*.service
            systemctl daemon-reload
            systemctl restart {" ".join(UNITS)}""")
        eventually(lambda: well(lab), 3 * LIMIT_S)
        assert "abilities" in lab.api("GET", "/api/status") and lab.journal()[: len(entries)] == entries
        lab.api("POST", "/api/pause")

        for unit in UNITS:
            shell(f"systemctl kill --signal=KILL {unit}")
            eventually(lambda unit=unit: shell(f"systemctl show --value -p NRestarts {unit}") == "1")
            eventually(lambda: well(lab), 3 * LIMIT_S)
        assert lab.api("GET", "/api/status")["paused"] and lab.ocs.circuits() == circuits
        assert shell(f"systemctl is-active {' '.join(UNITS)}").split() == ["active"] * 3
        ping.stop()
        answered = [int(line.split("icmp_seq=")[1].split()[0]) for line in ping.lines if "bytes from" in line]
        print(
            f"{len(answered)} of {max(answered)} pings answered, under {shell('systemctl --version').splitlines()[0]}"
        )
        assert len(set(answered)) == max(answered)

        shell("echo 'no_such_key: 1' >>/etc/mirrorplane/mirrorplane.yaml; systemctl restart mirrorplane-controller")
        eventually(lambda: shell("systemctl show --value -p ActiveState mirrorplane-controller") == "failed")
