"""The course of a run: storms of overlapping faults, each followed by a calm in which all must recover."""

import contextlib
import itertools
import os
import time
from random import Random

import faults
import memory
from harness.lab import Lab
from harness.processes import PATIENCE
from jobs import Launcher
from journal import Journal
from testbed import LIMITS, VOTERS, Testbed

TICK, QUERY_PAUSE = 0.005, 0.15  # seconds
FAULTS_FOR_A_FULL_HISTORY = 500  # a shorter run is not worth the filling
FINISHED = object()


class Stuck(Exception):
    pass


class Weather:
    def __init__(self, testbed, launcher):
        self.testbed = testbed
        self.launcher = launcher
        self.journal = testbed.journal
        self.askers = itertools.cycle(testbed.nodes)

    def tick(self):
        time.sleep(TICK)
        self.launcher.tend()
        self.testbed.watch_elections()
        self.testbed.watch_logs()

    def storm(self, plan, is_gentle):
        """Returns the count of faults that found a victim."""
        scene = faults.Scene(self.testbed, self.launcher, is_gentle, set(), set())
        self.journal.write("storm")
        start, active = time.monotonic(), []
        while plan or active:
            while plan and time.monotonic() >= start + plan[0][0]:
                _, fault, random = plan.pop(0)
                active.append(fault(scene, random))
            active = [fault for fault in active if next(fault, FINISHED) is not FINISHED]
            self.tick()
            if time.monotonic() > start + PATIENCE:
                raise Stuck("a drain could not be undone")
        return scene.done

    def ask_for_events(self):
        self.launcher.see_events(self.testbed.fetch_events(next(self.askers)) or [])

    def wait_until(self, condition, describe):
        start = asked = time.monotonic()
        while not condition():
            self.tick()
            if time.monotonic() > asked + QUERY_PAUSE:
                if self.testbed.find_crashes():
                    raise Stuck("a daemon has crashed")
                self.ask_for_events()
                asked = time.monotonic()
            if time.monotonic() > start + PATIENCE:
                raise Stuck(describe())

    def calm(self):
        """Until every job has taken a step at its full size, every node is up, and no voter is lacking."""
        healed = time.time()
        self.journal.write("healed")
        self.wait_until(self.testbed.declare_nodes_repaired, lambda: "a quarantine could not be lifted")

        def unwell():
            self.launcher.finish_those_that_hold_a_node(healed)
            self.launcher.replace_those_over()
            return [job.name for job in self.launcher.jobs if not job.is_well(healed)]

        self.wait_until(lambda: not unwell(), lambda: f"{unwell()} did not return to full size")
        self.wait_until(self.testbed.is_whole, lambda: "a node did not come back")
        self.wait_until(self.testbed.has_all_voters, lambda: "the voters did not return to full strength")
        self.journal.write("calm")
        self.ask_for_events()
        memory.sample(self.testbed)

    def finish(self):
        launcher = self.launcher
        for job in launcher.jobs:
            job.finish()
        self.wait_until(
            lambda: not launcher.living() and all(job.is_over for job in launcher.jobs),
            lambda: f"the jobs did not end; left are {[member.name for member in launcher.living()]}",
        )

    def blow(self, random, count, report):
        self.calm()
        done = 0
        while done < count:
            is_gentle, plan = faults.plan_storm(random, count - done)
            done += self.storm(plan, is_gentle)
            self.calm()
            report(done)
        self.finish()
        self.journal.write("finished")

    def describe_cluster(self):
        for query in ("status", "nodes"):
            done = self.testbed.cluster.witness.daemon.cli(query, "--all")
            (self.testbed.lab.folder / query).write_text(done.stdout + done.stderr)


def run(folder, seed, count, kinds, program="regroupd", report=lambda done: None):
    """Leaves a journal, the members' histories and all logs in the folder, and judges nothing."""
    with contextlib.closing(Lab(folder)) as lab:
        run_in(lab, seed, count, kinds, program, report)


def run_in(lab, seed, count, kinds, program, report):
    journal = Journal(lab.folder)
    os.environ.update(memory.ALLOCATOR)
    testbed = Testbed(lab, journal, program)
    is_full = count >= FAULTS_FOR_A_FULL_HISTORY
    journal.write("run", seed=seed, limits=LIMITS, voters=VOTERS, history_is_full=is_full)
    if is_full:
        memory.fill_history(testbed)
    testbed.watch_starvation()
    launcher = Launcher(testbed, kinds)
    weather = Weather(testbed, launcher)
    try:
        weather.blow(Random(seed), count, report)
    except Stuck as stuck:
        journal.write("stuck", what=str(stuck))
        weather.ask_for_events()
        weather.describe_cluster()
    finally:
        launcher.close()
        testbed.close()
