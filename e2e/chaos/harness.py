"""Plays stories: a launch and a delete, each through its mishaps, resumed, and then checked."""

import contextlib
import queue
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from e2e import support
from e2e.chaos import invariants
from e2e.chaos.process import BLOCKED, Process
from e2e.chaos.proxy import Proxy
from e2e.chaos.story import HARMS, RACK_SIZE, Act
from e2e.runs import live_pods
from launcher import Training
from launcher.kube import kinds, labels
from launcher.kube.objects import labels_of, name_of
from launcher.kube.pods import node_of

LANES = 8
"""Stories spend most of their time waiting, so several are played at once."""
_SETTLE_SECONDS = 60
_restarting = threading.Lock()


@dataclass(frozen=True)
class Lane:
    """A namespace and two racks for one story at a time, and other people's objects there."""

    namespace: str
    racks: list
    bystanders: list

    @classmethod
    def build(cls, sandbox, namespace):
        racks = [f"{namespace}{letter}" for letter in "ab"]
        for rack in racks:
            sandbox.add_rack(rack, RACK_SIZE)
        other = {labels.RUN: "other", labels.KEY: labels.run_key(namespace, "other")}
        bystanders = [
            support.pod("gated", namespace, gpus=0, gate=labels.GATE, labels=other),
            support.stateful_set("theirs", namespace, 1, gpus=0),
            support.compute_domain("theirs", namespace, 2),
            kinds.CONFIG_MAP.new("launcher-theirs", namespace, data={"mine": "yes"}),
        ]
        return cls(namespace, racks, [sandbox.api.create(obj) for obj in bystanders])


class Harness:
    def __init__(self, sandbox, new_namespace, folder, mode, lanes=LANES):
        sandbox.set_driver(mode)
        # Long enough for a fault to find pods that are placed but not ready, or terminating.
        sandbox.configure(pull=0.2, terminate=0.1)
        self.sandbox, self.folder, self.tally = sandbox, folder, Counter()
        self._lanes, self._count = queue.SimpleQueue(), lanes
        for _ in range(lanes):
            self._lanes.put(Lane.build(sandbox, new_namespace()))
        self._new_namespace = new_namespace

    def play(self, stories):
        """The finished plays. Fails the test with the log of each that broke a rule."""
        pool = ThreadPoolExecutor(self._count)
        try:
            plays = list(pool.map(self._play, stories))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        for play in plays:
            self.tally.update(play.tally)
        broken = [play.report() for play in plays if play.violations]
        assert not broken, f"{len(broken)} of {len(plays)} failed:\n" + "\n\n".join(broken)
        return plays

    def _play(self, story):
        lane = self._lanes.get()
        play = Play(self.sandbox, self.folder, lane, story)
        try:
            play.run()
        except Exception as error:
            play.violations.append(f"harness: {error!r}")
        if play.violations:
            print(play.report(), flush=True)
            lane = Lane.build(self.sandbox, self._new_namespace())
        self._lanes.put(lane)
        return play


class Play:
    def __init__(self, sandbox, folder, lane, story):
        self.story, self.violations, self.tally = story, [], Counter()
        self.ended = {}
        """By verb: how each process ended."""
        self._sandbox, self._api, self._folder, self._lane = sandbox, sandbox.api, folder, lane
        self._workload, self._dice = story.workload(lane.racks), random.Random(story.name)
        self._log, self._lost, self._harmed = [], [], []
        self._began = time.monotonic()

    def run(self):
        api, namespace, name = self._api, self._lane.namespace, self.story.name
        before = invariants.fingerprints(api, self._lane.bystanders)
        self._witness = invariants.Witness(api, namespace, self._workload)
        with contextlib.closing(self._witness):
            self._perform("submit", self._workload, self.story.launch)
            self._check(lambda: invariants.after_launch(api, namespace, self._workload))
        self.violations += self._witness.violations
        self._perform("delete", name, self.story.delete)
        self._restore_nodes()
        self._check(lambda: invariants.after_delete(api, namespace, name))
        after = invariants.fingerprints(api, self._lane.bystanders)
        self.violations += invariants.untouched(before, after)
        self.tally["runs"] += 1

    def report(self):
        return "\n  ".join([repr(self.story), *self.violations, *self._log])

    def _perform(self, verb, argument, act):
        """Run the command; then once more, as a user would, only if it was killed or harmed."""
        harms = len(self._harmed)
        endings = self._attempt(verb, argument, act)
        harmed = self._harmed[harms:]
        excused = {"ok", "killed"} if "kill" in dict(map(reversed, act.mishaps)) else {"ok"}
        # A job cannot outlive the loss of a part, but it must say so.
        stopped = {"node-lost", "job-interrupted"}
        stopped = stopped if harmed and isinstance(self._workload, Training) else set()
        excused |= {"run-not-found"} if "delete-record" in harmed and verb == "submit" else set()
        if self.story.mode == "barrier" and "lose-node" in harmed:
            stopped |= {BLOCKED}
        self.violations += [f"{verb} ended with {e}" for e in set(endings) - excused - stopped]
        if harmed or "ok" not in endings:
            again = self._attempt(verb, argument, Act())
            if BLOCKED in stopped and BLOCKED in again:
                self._note("the node is brought back, as the finding advises", BLOCKED)
                self._restore_nodes()
                stopped.remove(BLOCKED)
                again = self._attempt(verb, argument, Act())
            endings += again
            self.violations += [f"{verb} resumed to {e}" for e in set(again) - {"ok"} - stopped]
        self.ended[verb] = endings
        self.tally[f"{verb} {'ok' if 'ok' in endings[-act.processes :] else 'stopped'}"] += 1

    def _attempt(self, verb, argument, act):
        story, pending, started = self.story, list(act.mishaps), []
        first_started, frozen, striking = threading.Event(), threading.Event(), threading.Lock()

        def start(after_write=lambda count: None):
            weather = story.weather(self.tally["processes"])
            proxy = Proxy(self._sandbox, self._folder, weather, plugin=story.plugin)
            proxy.after_write = after_write
            self.tally["processes"] += 1
            where = (proxy.kubeconfig, self._lane.namespace)
            started.append((proxy, Process(*where, verb, argument, story.skew)))

        def strike(count):
            first_started.wait()
            proxy, process = started[0]
            with striking:
                while pending and pending[0][0] <= count:
                    mishap = pending[0][1]
                    if mishap in ("kill", "freeze"):
                        process.signal(signal.SIGKILL if mishap == "kill" else signal.SIGSTOP)
                        if mishap == "freeze":
                            frozen.set()
                    elif mishap == "expire-token":
                        proxy.expire_token()
                    elif not self._strike(mishap):
                        break  # there is nothing to harm yet
                    self._note(f"{pending.pop(0)[1]} after write {count}", mishap)

        def finish(proxy, process):
            with proxy:
                ending, message = process.wait()
            self.tally.update(proxy.injected)
            self._note(f"{verb}: {ending}, {proxy.writes} writes, {proxy.injected}: {message}")
            return ending

        start(strike)
        first_started.set()
        if act.processes == 2:
            start()
            self._note("a second process", "two-at-once")
        endings = []
        while not frozen.wait(0.05) and not started[0][1].is_over():
            pass
        if frozen.is_set():
            # Another process does the whole job, and then the first wakes with its old view.
            start()
            endings.append(finish(*started.pop()))
            started[0][1].signal(signal.SIGCONT)
        endings += [finish(*each) for each in started]
        for _, mishap in pending:
            if mishap in HARMS and self._strike(mishap):
                self._note(f"{mishap} at the end", mishap)
        return endings

    def _strike(self, mishap):
        """False if it finds no victim."""
        api, namespace, name = self._api, self._lane.namespace, self.story.name
        if mishap == "restart-apiserver":
            with _restarting:
                self._sandbox.restart_apiserver()
            return True
        if mishap == "lose-node":
            nodes = sorted(filter(None, map(node_of, live_pods(api, namespace, run=name))))
            node = self._dice.choice(nodes or [f"{self._lane.racks[0]}-01"])
            self._witness.excuse(lambda pod: node_of(pod) == node)
            self._harmed.append(mishap)
            self._lost.append(node)
            self._sandbox.lose_node(node)
            if "delete-record" in self._harmed:
                self._restore_nodes(unless=not self.ended)
            return True
        kind, is_hit = _VICTIMS[mishap]
        found = api.list(kind, namespace, labels=f"{labels.RUN}={name}")
        if found:
            victim = self._dice.choice(found)
            self._witness.excuse(lambda pod: is_hit(victim, pod))
            self._harmed.append(mishap)
            api.delete(victim)
            if mishap == "delete-record":
                self._restore_nodes(unless=not self.ended)
        return bool(found)

    def _restore_nodes(self, unless=False):
        # With no record to give its Timing, a delete waits five minutes for a lost node's pods.
        while self._lost and not unless:
            self._sandbox.restore_node(self._lost.pop())

    def _check(self, check):
        """No launcher is running, so this waits only for Kubernetes' own controllers."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while (found := list(check())) and time.monotonic() < deadline:
            time.sleep(0.3)
        self.violations += found

    def _note(self, line, counted=None):
        self._log.append(f"{time.monotonic() - self._began:5.1f} s  {line}")
        self.tally.update([counted] if counted else [])


def _claims(domain, pod):
    claims = pod["spec"].get("resourceClaims") or ()
    return any(claim["resourceClaimTemplateName"] == name_of(domain) for claim in claims)


def _is_of(record, pod):
    return f'"{labels_of(pod)[labels.REVISION]}"' in record["data"]["state.json"]


_VICTIMS = {
    "delete-pod": (kinds.POD, lambda victim, pod: name_of(victim) == name_of(pod)),
    "delete-domain": (kinds.COMPUTE_DOMAIN, _claims),
    "delete-record": (kinds.CONFIG_MAP, _is_of),
}
