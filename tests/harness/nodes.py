"""The nodes of a job of several tasks, with either kind of daemon."""

import pytest

from harness import cluster
from harness.sites import CALM, HASTY, Site


class Nodes:
    """Hosts on which the tasks have private daemons, or find shared ones."""

    def __init__(self, lab, size, kind, is_hasty=False):
        self.cluster = None
        self.settings = HASTY if is_hasty else CALM
        if kind == "shared":
            settings = cluster.HASTY if is_hasty else cluster.PATIENT
            self.cluster = cluster.Cluster(lab, settings, voters=1, plain=size - 1)
        elif size > 2:  # where the voters hold an election
            self.settings = HASTY
        self.site = Site(lab, size, self.cluster and self.cluster.network)

    def start(self, node, size, program, *options, **env):
        if not self.cluster:
            return self.site.start_on_hosts(node, size, program, *self.settings, *options, **env)
        hosts = ["--hosts", ",".join(each.name for each in self.cluster.nodes), "--node-rank", node]
        daemon = ["--socket", self.cluster.nodes[node].socket]
        return self.site.start(node, size, program, *hosts, *options, daemon=daemon, **env)

    def start_all(self, *arguments, **env):
        return [self.start(node, *arguments, **env) for node in range(len(self.site.hosts))]


either_daemon = pytest.mark.parametrize("kind", ["private", "shared"])
