"""The prolog and epilog under a real Slurm of three nodes.

The cluster runs in namespaces of its own, where it has only loopback and from which no process can escape: this file
is run again there.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.deploy.jobs_api import JobsApi, install_hooks
from tests.topo.live import CHECKOUT, LIMIT_S, eventually

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
NODES = ("n08", "n09", "n10")
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=slurm
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/spool-%n
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
PrologSlurmctld={folder}/hooks/prolog
EpilogSlurmctld={folder}/hooks/epilog
NodeName=n[08-10] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[7001-7003]
PartitionName=all Nodes=ALL Default=YES
"""


def test_slurm_announces_requeues_and_withdraws_a_job():
    root = [] if os.geteuid() == 0 else ["sudo", "-n"]
    installed = all(shutil.which(program, path=PATH) for program in ("slurmctld", "slurmd", "sbatch"))
    if not installed or (root and not (shutil.which("sudo") and subprocess.run([*root, "true"]).returncode == 0)):
        pytest.skip("needs Slurm and root: run deploy/setup.sh slurm")
    namespaces = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
    # A first process must collect orphans, as a shell does, or Slurm waits for them when it ends a job.
    first = ["sh", "-c", '"$@"; exit', "sh"]
    command = [*root, *namespaces, *first, sys.executable, "-B", "-m", "tests.deploy.test_slurm"]
    assert subprocess.run(command, cwd=CHECKOUT, timeout=3 * LIMIT_S).returncode == 0


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def isolate(folder):
    os.environ.clear()
    os.environ.update(PATH=PATH, SLURM_CONF=f"{folder}/slurm.conf")
    socket.sethostname("localhost")
    run("ip", "link", "set", "lo", "up")
    # Slurm resolves no IPv4 address on a machine that has none but 127.0.0.1.
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")


def start_cluster(folder):
    folder.chmod(0o755)
    run("chown", "--recursive", "slurm", folder)
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    run("mungekey", f"--keyfile={folder}/munge.key")
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
    run("munged", "--force", f"--socket={folder}/munge.socket", *files)
    subprocess.Popen(["slurmctld", "-D"])
    for node in NODES:
        subprocess.Popen(["slurmd", "-D", "-N", node])
    eventually(lambda: run("sinfo", "--noheader", "--format=%D %t") == "3 idle")


def run_jobs(folder, api):
    def submit(comment, script, *options):
        return run("sbatch", "--parsable", f"--chdir={folder}", f"--comment={comment}", f"--wrap={script}", *options)

    # A job starts only once the controller has answered.
    api.answering.clear()
    started, finish = folder / "started", folder / "finish"
    script = f"touch {started}; until [ -e {finish} ]; do sleep 0.05; done"
    job = submit("mirrorplane: ring=25 compute_s=0.5", script, "--nodes=3", "--requeue")
    assert api.asked.wait(LIMIT_S)
    assert run("squeue", "--noheader", "--format=%T") == "CONFIGURING"
    assert not started.exists()
    api.answering.set()
    eventually(started.exists)
    announced = api.jobs[f"slurm-{job}"]
    assert (announced.hosts, announced.compute_s, announced.groups[0].megabytes) == (NODES, 0.5, 25)

    started.unlink()
    run("scontrol", "requeue", job)
    eventually(lambda: not api.jobs and run("squeue", "--noheader", "--format=%T") == "PENDING")
    run("scontrol", "update", f"JobId={job}", "StartTime=now")  # Slurm would hold it for two minutes.
    eventually(started.exists)
    assert api.jobs == {f"slurm-{job}": announced}
    finish.touch()
    eventually(lambda: not api.jobs)

    # The ranks of a heterogeneous job fill its parts in turn.
    ranks = folder / "ranks"
    script = f"srun --het-group=0,1 sh -c 'echo $SLURM_PROCID $SLURMD_NODENAME' > {ranks}.new; mv {ranks}.new {ranks}"
    parts = [f"--nodelist={NODES[2]}", ":", f"--nodelist={NODES[0]},{NODES[1]}", "--nodes=2"]
    finish.unlink()
    job = submit("mirrorplane: ring=1", f"{script}; until [ -e {finish} ]; do sleep 0.05; done", *parts)
    eventually(ranks.exists)
    by_rank = tuple(line.split()[1] for line in sorted(ranks.read_text().splitlines()))
    assert [announced.hosts for announced in api.jobs.values()] == [by_rank] == [(NODES[2], *NODES[:2])]
    finish.touch()
    eventually(lambda: not api.jobs)

    refused = submit('mirrorplane: {"groups": [{"kind": "star"}]}', f"touch {folder}/ran", "--nodes=2")
    eventually((folder / "ran").exists)
    assert (
        f"slurm-{refused}: not announced: {api.address} refused with status 400"
        in (folder / "hooks" / "log").read_text()
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        isolate(Path(name))
        with JobsApi() as stand_in:
            install_hooks(Path(name) / "hooks", stand_in.address, scontrol="scontrol")
            # Slurm does not tell its hooks of a slurm.conf in an unusual place.
            scontrol = Path(name) / "hooks" / "scontrol"
            scontrol.write_text(f'#!/bin/sh\nSLURM_CONF={name}/slurm.conf exec /usr/bin/scontrol "$@"\n')
            scontrol.chmod(0o755)
            start_cluster(Path(name))
            run_jobs(Path(name), stand_in)
