"""A cut link between two nodes of a job on Gloo. The job's own timeouts are the default ones."""

import pytest
import regroup
import regroup.torch
import torch
import torch.distributed as dist
from harness.cluster import Cluster
from members import Member, hold

SIZE, STEPS = 3, 6


def sum_up(host):
    host.enter()
    group = regroup.torch.init_process_group("gloo")
    sums = {}
    while len(sums) < STEPS:
        try:
            with group.step():
                if len(sums) == 2:
                    hold("cut")
                ones = torch.ones(1000)
                dist.all_reduce(ones)
            sums[len(sums)] = ones[0].item()
        except regroup.Interrupted:
            continue
    dist.destroy_process_group()
    return list(sums.values())


@pytest.mark.parametrize("ways", [1, 2])
def test_it_costs_one_of_them(lab, ways):
    cluster = Cluster(lab, {"silence_timeout": "2s"}, voters=1, plain=SIZE)
    cluster.witness = cluster.founders[0]
    env = {"REGROUP_NAME": "job", "REGROUP_SIZE": SIZE, "REGROUP_MIN_SIZE": 1}
    members = [
        Member(lab, {**env, "REGROUP_SOCKET": node.socket, "REGROUP_MEMBER": rank}, sum_up, (node.host,))
        for rank, node in enumerate(cluster.plain)
    ]
    for member in members:
        member.wait_for("held", "cut")
    ends = [node.host for node in cluster.plain[1:]]
    for deaf, other in [ends, ends[::-1]][:ways]:
        deaf.drop(f"ip saddr {other.address}")
    (lab.folder / "cut").touch()
    assert [member.result() for member in members[:2]] == [[3, 3, 2, 2, 2, 2]] * 2
    assert [(event["member"], event["rule"]) for event in cluster.events("excluded")] == [(2, "unreachable")]
