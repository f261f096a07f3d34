"""Each fault is a generator: it does its harm, yields for as long as that lasts, and undoes it.

A fault has a random source of its own, so the same seed gives the same kinds, moments and lengths, whatever
became of earlier victims. One that finds no victim returns at once, and does not count.
"""

import contextlib
import signal
import time
from dataclasses import dataclass, field
from random import Random

from testbed import LIMITS, REPLACE_AFTER

SILENCE, GRACE, STALL = (LIMITS[name] for name in ("silence_timeout", "restart_grace", "stall_timeout"))
POSITION_AGE = 0.5  # seconds, on average, when the coordinator judges a stall


@dataclass
class Scene:
    """What the faults of one storm share."""

    testbed: object
    launcher: object
    is_gentle: bool  # every fault is short enough to be ridden out
    busy_daemons: set
    busy_drains: set
    done: int = 0
    latest_job: object = None
    began: float = field(default_factory=time.monotonic)


def wait(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        yield


def length(scene, random, limit):
    """Well below the limit, about at it, or past it."""
    low, high = (0.02, 0.25) if scene.is_gentle else random.choice([(0.02, 0.6), (0.8, 1.2), (1.2, 2)])
    return limit * random.uniform(low, high)


@contextlib.contextmanager
def recorded(scene, fault, **target):
    start = time.time()
    try:
        yield
    finally:
        scene.done += 1
        scene.testbed.journal.write("fault", fault=fault, start=start, **target)


@contextlib.contextmanager
def holding(busy, node):
    busy.add(node)
    yield
    busy.remove(node)


def pick_member(scene, random):
    """Often of the job that was hit last, which is then likely to be recovering."""
    again = scene.latest_job and random.random() < 0.35
    job = scene.latest_job = scene.latest_job if again else random.choice(scene.launcher.jobs)
    free = [member for member in job.living() if not member.is_afflicted]
    return random.choice(free) if free else None


def pick_node(scene, random, spared=()):
    """Often the coordinator's."""
    free = [node for node in scene.testbed.nodes if node not in spared]
    if scene.testbed.coordinator in free and random.random() < 0.35:
        return scene.testbed.coordinator
    return random.choice(free) if free else None


def afflict_member(scene, random, fault, limit, harm, undo):
    seconds = length(scene, random, limit)
    if member := pick_member(scene, random):
        member.is_afflicted = True
        with recorded(scene, fault, process=member.name):
            harm(member)
            yield from wait(seconds)
            undo(member)
        member.is_afflicted = False


def kill_member(scene, random):
    if member := pick_member(scene, random):
        member.is_afflicted = True
        with recorded(scene, "kill_member", process=member.name):
            member.kill()
    yield


def pause_member(scene, random):
    def pause(member):
        member.popen.send_signal(signal.SIGSTOP)

    yield from afflict_member(scene, random, "pause_member", SILENCE, pause, lambda member: member.thaw())


def hang_member(scene, random):
    harm, undo = (lambda member: member.hang_path.touch()), (lambda member: member.hang_path.unlink())
    yield from afflict_member(scene, random, "hang_member", STALL + POSITION_AGE, harm, undo)


def pause_daemon(scene, random):
    seconds = length(scene, random, SILENCE)
    if node := pick_node(scene, random, scene.busy_daemons):
        with holding(scene.busy_daemons, node), recorded(scene, "pause_daemon", node=node.name):
            node.daemon.popen.send_signal(signal.SIGSTOP)
            yield from wait(seconds)
            node.daemon.thaw()


def pick_restartable(scene, random, among):
    others = set(scene.testbed.nodes) - set(among)
    return pick_node(scene, random, scene.busy_daemons | set(scene.testbed.lasting) | others)


def restart(scene, random, fault, how, with_members=False):
    seconds = length(scene, random, GRACE)
    node = pick_restartable(scene, random, scene.testbed.nodes)
    yield from keep_down(scene, fault, node, seconds, how, with_members)


def keep_down(scene, fault, node, seconds, how=signal.SIGKILL, with_members=True):
    if not node:
        return
    victims = [member for member in scene.launcher.living() if with_members and member.node is node]
    names, role = [member.name for member in victims], scene.testbed.role(node)
    with holding(scene.busy_daemons, node), recorded(scene, fault, node=node.name, processes=names):
        node.daemon.popen.send_signal(how)
        for member in victims:
            member.kill()
        yield from wait(seconds)
        status = node.daemon.wait()
        if status != (0 if how == signal.SIGTERM else -how):
            scene.testbed.journal.write("daemon_crashed", node=node.name, status=status)
        scene.testbed.watch_elections()
        node.daemon.close()
        if fault == "wipe_node":
            scene.testbed.wipe(node, role)
        scene.testbed.start_again(node)


def stop_daemon(scene, random):
    yield from restart(scene, random, "stop_daemon", signal.SIGTERM)


def kill_daemon(scene, random):
    yield from restart(scene, random, "kill_daemon", signal.SIGKILL)


def crash_node(scene, random):
    yield from restart(scene, random, "crash_node", signal.SIGKILL, with_members=True)


def wipe_node(scene, random):
    """A reboot with an empty state folder, which ends before or after a voter would be removed.

    Losses are survived only one after another. So a storm has at most one, while no voter is lacking, and so
    early that no other can have been silent for long enough to be on its way out.
    """
    testbed, seconds = scene.testbed, length(scene, random, REPLACE_AFTER)
    node = pick_restartable(scene, random, testbed.logs)
    if testbed.has_all_voters() and time.monotonic() < scene.began + REPLACE_AFTER / 2:
        yield from keep_down(scene, "wipe_node", node, seconds)


def crash_voter_for_long(scene, random):
    """It comes back with a log in which it still votes, and has most likely been replaced."""
    seconds = REPLACE_AFTER * random.uniform(1, 2)
    yield from keep_down(
        scene, "crash_node", pick_restartable(scene, random, scene.testbed.voters()), seconds
    )


def drop(scene, fault, links, percent, seconds):
    testbed, entry = scene.testbed, (links, percent)
    with recorded(scene, fault, links=[[a.name, b.name] for a, b in links], percent=percent):
        testbed.set_filters([*testbed.filters, entry])
        yield from wait(seconds)
        testbed.set_filters([other for other in testbed.filters if other is not entry])


def links_from(senders, receivers):
    return [(sender, receiver) for sender in senders for receiver in receivers if sender is not receiver]


def partition(scene, random):
    """One or two nodes, from all the rest."""
    seconds = length(scene, random, SILENCE)
    side = {pick_node(scene, random) for _ in range(random.choice([1, 1, 2]))}
    rest = [node for node in scene.testbed.nodes if node not in side]
    yield from drop(scene, "partition", links_from(side, rest) + links_from(rest, side), 100, seconds)


def cut_one_way(scene, random):
    """A node that only hears, or only speaks."""
    seconds = length(scene, random, SILENCE)
    ends = [[pick_node(scene, random)], scene.testbed.nodes]
    random.shuffle(ends)
    yield from drop(scene, "cut_one_way", links_from(*ends), 100, seconds)


def cut_link(scene, random):
    """Two nodes that each still reach all others."""
    seconds = length(scene, random, SILENCE)
    one = pick_node(scene, random)
    pair = [one, pick_node(scene, random, [one])]
    yield from drop(scene, "cut_link", links_from(pair, pair), 100, seconds)


def lose_packets(scene, random):
    seconds, percent = length(scene, random, 2 * SILENCE), random.choice([2, 5, 10, 30])
    node, nodes = [pick_node(scene, random)], scene.testbed.nodes
    yield from drop(
        scene, "lose_packets", links_from(node, nodes) + links_from(nodes, node), percent, seconds
    )


def cut_link_for_long(scene, random):
    """Between two nodes that both reach the coordinator, for long enough that probes find it."""
    pair = random.sample([node for node in scene.testbed.nodes if node is not scene.testbed.coordinator], 2)
    links = random.choice([links_from(pair, pair), links_from(pair[:1], pair[1:])])
    yield from drop(scene, "cut_link", links, 100, SILENCE * random.uniform(6, 9))


def cut_voter_off_for_long(scene, random):
    """It runs on, and does not hear that it is replaced."""
    seconds, nodes = REPLACE_AFTER * random.uniform(1, 2), scene.testbed.nodes
    voter = [pick_node(scene, random, set(nodes) - set(scene.testbed.voters()))]
    yield from drop(scene, "partition", links_from(voter, nodes) + links_from(nodes, voter), 100, seconds)


def flap(scene, random):
    node = [pick_node(scene, random)]
    links = links_from(node, scene.testbed.nodes) + links_from(scene.testbed.nodes, node)
    for _ in range(random.randint(4, 6)):
        yield from drop(scene, "partition", links, 100, SILENCE * random.uniform(0.3, 0.45))
        yield from wait(SILENCE * random.uniform(0.3, 0.6))


def command(scene, *words):
    """Returns its exit status."""
    process = scene.testbed.start_on_witness("regroup", *words)
    while process.popen.poll() is None:
        yield
    process.close()
    return process.popen.returncode


def drain_node(scene, random):
    seconds, haste = random.uniform(0, 1.5), random.choice([[], [], ["--now"]])
    if node := pick_node(scene, random, scene.busy_drains):
        with holding(scene.busy_drains, node), recorded(scene, "drain_node", node=node.name):
            yield from command(scene, "drain", node.name, *haste)
            yield from wait(seconds)
            while (yield from command(scene, "undrain", node.name)):
                yield from wait(0.1)


HARSH = {
    kill_member: 30,
    pause_member: 16,
    hang_member: 10,
    pause_daemon: 6,
    stop_daemon: 4,
    kill_daemon: 5,
    crash_node: 2,
    partition: 5,
    cut_one_way: 4,
    cut_link: 3,
    lose_packets: 4,
    cut_link_for_long: 1.5,
    flap: 0.7,
    crash_voter_for_long: 1,
    cut_voter_off_for_long: 1,
    drain_node: 5,
}
NEVER_GENTLE = (
    kill_member,
    crash_node,
    cut_link_for_long,
    flap,
    crash_voter_for_long,
    cut_voter_off_for_long,
)
GENTLE = {fault: weight for fault, weight in HARSH.items() if fault not in NEVER_GENTLE}
# Trouble with a node holds up every job, which leaves fewer steps for the other faults to land in.
ON_MEMBERS = {kill_member: 30, pause_member: 10, hang_member: 10, drain_node: 3}
MOODS = [GENTLE] + 2 * [ON_MEMBERS] + 4 * [HARSH]
STORM_SIZES = (4, 24)
FINISH_SHARE = 0.15  # of the storms, in which a job comes to its normal end
WIPE_SHARE = 0.6  # of those that are not gentle


def finish_job(scene, random):
    """No fault, but faults may meet it."""
    random.choice(scene.launcher.jobs).finish()
    yield


def plan_storm(random, most):
    """Whether it is gentle, and a list of (seconds from the start, fault, its random source)."""
    mood = random.choice(MOODS)
    kinds = random.choices(list(mood), list(mood.values()), k=random.randint(*STORM_SIZES))
    if mood is not GENTLE and random.random() < WIPE_SHARE:
        kinds.insert(random.randint(0, 3), wipe_node)
    kinds = kinds[:most]
    if random.random() < FINISH_SHARE:
        kinds.insert(random.randint(0, len(kinds)), finish_job)
    at, plan = 0, []
    for fault in kinds:
        plan.append((at, fault, Random(random.getrandbits(64))))
        at += random.uniform(0, 0.02) if random.random() < 0.3 else random.uniform(0, 0.6)
    return mood is GENTLE, plan
