"""Collectives on the controller's rings: real gloo ranks on loopback, and a stub that changes the rings as they run."""

import contextlib
import copy
import json
import random
import socketserver
import time

import pytest

import mirrorplane_client as mirrorplane
from tests.client.test_torch_jobs import StubJobsHandler, join, serving
from tests.topo.forked import free_port, run_ranks

pytestmark = pytest.mark.xdist_group("torch")

RANKS = 4


class RingsHandler(StubJobsHandler):
    """Every reply has other rings, in number, order and share. Those for the job "nonsense" leave a rank out."""

    def answer(self, status, body):
        name, rng, rings = self.path.rpartition("/")[2], self.server.rng, []
        for number, group in enumerate(self.server.latest[name].groups):
            weights = [rng.choice([1e-7, 1, 2, 5]) for _ in range(rng.randint(2, 12) * group.get("flexible", 0))]
            count = len(group["ranks"]) - (name == "nonsense")
            rings += [
                {"group": number, "ranks": rng.sample(group["ranks"], count), "share": w / sum(weights)}
                for w in weights
            ]
        super().answer(status, json.dumps({"hosts": [], "rings": rings}).encode())


def script(rank, port, variables):
    import torch
    import torch.distributed as dist
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    from mirrorplane_client.node import tcp_connections
    from mirrorplane_client.reducer import reducer_of

    join(rank, RANKS, port, variables)
    dist.init_process_group("gloo")
    found, options = {}, {"host": f"h{rank}", "timeout_s": 60}

    def network():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(101, 333), torch.nn.Tanh(), torch.nn.Linear(333, 1))

    def trained(model, steps, announcing, group=None):
        """The weights, and the rings that each step used."""
        optimizer, used = torch.optim.SGD(model.parameters(), lr=0.1), []
        for step in range(steps):
            with announcing():
                optimizer.zero_grad()
                model(
                    torch.randn(8, 101, generator=torch.Generator().manual_seed(step + 100 * rank))
                ).square().mean().backward()
                optimizer.step()
            used.append(reducer_of(group) and reducer_of(group).rings)
        weights = [each.full_tensor() if hasattr(each, "full_tensor") else each for each in model.parameters()]
        return torch.cat([each.detach().flatten() for each in weights]), used

    def compared(name, wrap, steps=4, group=None, **keys):
        model = wrap(network())
        weights, used = trained(
            model, steps, lambda: mirrorplane.announcing(name, model=model, **options, **keys), group
        )
        torch.testing.assert_close(weights, trained(wrap(network()), steps, contextlib.nullcontext)[0])
        found[name] = {"rings": used, "weights": hash(tuple(weights.tolist())), "sockets": len(tcp_connections())}
        mirrorplane.withdraw(name)

    def own_hook(module):
        model = torch.nn.parallel.DistributedDataParallel(module)
        model.register_comm_hook(None, allreduce_hook)
        return model

    ddp = torch.nn.parallel.DistributedDataParallel
    compared("own-hook", own_hook)
    compared("absent", ddp, controller=variables["ABSENT"])
    compared("nonsense", ddp)
    compared("ddp", lambda module: ddp(module, bucket_cap_mb=0.1))

    # Its rings change with each renewal. All ranks go on until they have had three sets.
    used, rng = [], random.Random(0)
    while len({json.dumps(rings) for rings in used}) < 3 or len(used) < 12:
        dtype = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.complex64][len(used) % 6]
        values = (torch.arange(2 * rng.choice([1, 16_385, 70_001])) % 7 * (rank + 1)).to(dtype).view(2, -1)
        values = values.T if len(used) % 4 == 3 else values
        expected = (
            values / (rank + 1) * 10 if dtype.is_floating_point or dtype.is_complex else values // (rank + 1) * 10
        )
        with mirrorplane.announcing("plain", flexible=True, lease_s=0.15, **options):
            mirrorplane.all_reduce(values if used else (values := torch.ones(20_000)))
        assert not used or torch.equal(values, expected), dtype
        used.append(copy.deepcopy(reducer_of(None).rings))
        assert len(used) < 500, "the rings do not change"
        time.sleep(0.01)
    found["plain"] = {"rings": used, "sockets": len(tcp_connections())}
    mirrorplane.withdraw("plain")

    halves = [dist.new_group([0, 2]), dist.new_group([1, 3])][rank % 2]
    compared("halves", lambda module: ddp(module, process_group=halves), group=halves)

    with contextlib.suppress(ImportError):
        from torch.distributed.device_mesh import DeviceMesh
        from torch.distributed.fsdp import FSDPModule, fully_shard

        if hasattr(FSDPModule, "set_custom_all_gather"):
            compared("fsdp", lambda module: fully_shard(module, mesh=DeviceMesh.from_group(dist.group.WORLD, "cpu")))
    print(json.dumps(found), flush=True)
    dist.barrier()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The stub, and what each rank found. The script itself compares every result with the ordinary one."""
    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), RingsHandler)) as stub:
        stub.rng, folder = random.Random(0), tmp_path_factory.mktemp("ranks")
        variables = {
            "MIRRORPLANE_HTTP": stub.server_address[1],
            "JOBS_API_SOCKET": "",
            "ABSENT": str(folder / "absent"),
        }
        printed = run_ranks(folder, RANKS, script, free_port(), variables)
    return stub, [lines[-1] for lines in printed], [line["warning"] for line in printed[0][:-1]]


@pytest.mark.parametrize("name", ["ddp", "plain", "fsdp"])
def test_all_ranks_take_the_same_rings_in_the_same_step_and_end_with_the_same_values(run, name):
    _, (first, *others), _ = run
    if name not in first:
        pytest.skip("this torch's FSDP has no custom collectives")
    assert all(first[name]["rings"][1:])
    assert all(other[name].get(key) == first[name].get(key) for other in others for key in ("rings", "weights"))


def test_each_data_parallel_group_has_rings_of_its_own(run):
    for rank, found in enumerate(run[1]):
        assert {frozenset(ranks) for ranks, _ in found["halves"]["rings"][-1]} == {frozenset({rank % 2, rank % 2 + 2})}


def test_the_gradients_are_announced_as_flexible_with_the_ports_of_every_ring(run):
    [group] = [group for group in run[0].jobs["ddp"].groups if group.get("flexible")]
    assert group["megabytes"] == pytest.approx(4e-6 * (102 * 333 + 334), rel=0.02)
    assert [len({(src, dst) for src, dst, *_ in ring}) for ring in group["ports"]] == [RANKS * (RANKS - 1)] * 12


@pytest.mark.parametrize("name", ["absent", "nonsense"])
def test_with_no_controller_or_unsound_rings_training_goes_on_as_usual(run, name):
    assert [found[name]["rings"] for found in run[1]] == [[[]] * 4] * RANKS


def test_a_hook_of_the_users_own_stays_and_a_warning_says_so(run):
    stub, _, warnings = run
    assert "'own-hook' reduces its model's gradients as before" in warnings[0]
    assert not any(group.get("flexible") for group in stub.jobs["own-hook"].groups)


def test_new_rings_and_new_jobs_open_no_sockets(run):
    assert all(found["plain"]["sockets"] == found["absent"]["sockets"] for found in run[1][1:])
