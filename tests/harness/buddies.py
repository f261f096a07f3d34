"""A job with buddies, whose members check the state that they hold at every begin."""

import json

from harness.processes import BIN, Process, clean_environment, wait_until


class BuddyMember(Process):
    """A tcp_buddy. Its home is a daemon, or a cluster's node."""

    def __init__(self, lab, home, **env):
        self.home = home
        env = {"REGROUP_SOCKET": home.socket, "REGROUP_NAME": "job", "REGROUP_BUDDIES": 1, **env}
        popen = {"preexec_fn": home.host.enter} if hasattr(home, "host") else {}
        super().__init__([BIN / "tcp_buddy"], lab.log_path("tcp_buddy"), clean_environment(**env), **popen)
        lab.adopt(self)

    def answer(self, result="OK"):
        line = self.line()
        assert line, f"it ended with {self.wait()}:\n{self.log()}"
        answer = json.loads(line)
        assert answer["result"] == f"REGROUP_{result}", answer
        return answer

    def do(self, command, result="OK"):
        self.send(command)
        return self.answer(result)


class BuddyJob:
    """Founder m runs at homes[m], and witness is the daemon that answers the test's queries."""

    def __init__(self, lab, witness, homes, **env):
        self.lab, self.witness, self.env = lab, witness, env
        self.all = [
            BuddyMember(lab, home, REGROUP_SIZE=len(homes), REGROUP_MEMBER=member, **env)
            for member, home in enumerate(homes)
        ]
        self.alive = list(self.all)
        self.answers()

    def __getitem__(self, index):
        return self.all[index]

    def group(self):
        return self.witness.groups()["job"]

    def send(self, command):
        for member in self.alive:
            member.send(command)

    def answers(self, result="OK"):
        return [member.answer(result) for member in self.alive]

    def do(self, command, result="OK"):
        self.send(command)
        return self.answers(result)

    def forget(self, *members):
        self.alive = [member for member in self.alive if member not in members]

    def kill(self, *members):
        for member in members:
            member.kill()
        self.forget(*members)

    def on(self, *homes):
        return [member for member in self.alive if member.home in homes]

    def add(self, home, command):
        """Starts a newcomer, and returns once the coordinator knows that it is ready."""
        newcomer = BuddyMember(self.lab, home, REGROUP_NEWCOMER=1, **self.env)
        newcomer.answer()
        newcomer.send(command)

        def is_known():
            group = self.group()
            return any(each["pid"] == newcomer.pid for each in group["spares"] + group["members"])

        wait_until(is_known, "the newcomer is ready")
        self.all.append(newcomer)
        return newcomer

    def run_with(self, step, newcomers=()):
        """The newcomers have been told to run to that step already. Gives the answers, by rank."""
        self.send(f"run {step}")
        self.alive += newcomers
        return sorted(self.answers(), key=lambda answer: answer["rank"])

    def run_until_gone(self, *members):
        """Takes one step after another until these members have been removed, and gives the last answers."""
        answers = []
        while set(members) & set(self.alive):
            self.send("run 0")
            answers = [json.loads(member.line()) for member in self.alive]
            for member, answer in zip(list(self.alive), answers):
                if member in members and answer["result"] == "REGROUP_DRAINED":
                    self.forget(member)
                else:
                    assert answer["result"] == "REGROUP_OK", answer
        return [answer for answer in answers if answer["result"] == "REGROUP_OK"]

    def wait_for_size(self, size):
        wait_until(lambda: self.group()["size"] == size, f"the group has {size} members")

    def wait_for_failure(self):
        (event,) = wait_until(lambda: self.witness.events("failed"), "the group has failed")
        return event["detail"]

    def end(self):
        self.do("leave")
        assert [member.wait() for member in self.alive] == [0] * len(self.alive)
        assert self.witness.events("ended") and not self.witness.events("failed")
