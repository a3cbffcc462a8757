"""Durable actors beside a plain model, through failures, eviction, timers, deletion and restarts.

The kit is taken one step at a time, so that reads, turns and commits interleave in every way. The
model is told of each turn as it runs, and checks that this turn was due. It becomes the saved model
when a commit takes the turn, and a restart goes back to that.
"""

import copy
import itertools
import logging
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from swactor_core import Reply
from swactor_core.testing import Probe
from swactor_trio.cluster import Durable
from swactor_trio.testing import DurableKit

KEYS = st.sampled_from("abc")
NAMES = st.sampled_from("xy")
ORDERS = st.recursive(
    st.just(()),
    lambda inner: st.lists(
        st.one_of(
            st.tuples(st.just("send"), KEYS, inner),
            st.tuples(st.just("set"), NAMES, st.sampled_from([0, 1, 2]), inner),
            st.tuples(st.just("cancel"), NAMES),
            st.tuples(st.sampled_from(["delete", "raise", "read"])),
        ),
        max_size=4,
    ).map(tuple),
    max_leaves=8,
)


@dataclass(frozen=True)
class Job:
    id: str
    orders: tuple[Any, ...]
    reply_to: Reply[Any] | None = None


def kinds_of(orders):
    return [order[0] for order in orders]


def child_of(job, index):
    return Job(f"{job.id}.{index}", job.orders[index][-1])


@dataclass
class Model:
    logs: dict = field(default_factory=lambda: defaultdict(list))
    sends: dict = field(default_factory=lambda: defaultdict(list))
    timers: dict = field(default_factory=lambda: defaultdict(dict))
    dead: dict = field(default_factory=lambda: defaultdict(list))
    answers: list = field(default_factory=list)

    def turn(self, key, job, now, inbox):
        timers, kinds = self.timers[key], kinds_of(job.orders)
        if "." not in job.id:
            assert inbox[key].pop(0) == job.id
        elif name := next((name for name, (each, _) in timers.items() if each == job), None):
            assert timers.pop(name)[1] <= now
        else:
            assert self.sends[key].pop(0) == job
        if "raise" in kinds:
            self.dead[key] += [job.id] * ("." in job.id)
            self.answers += ["failed"] * ("." not in job.id)
            return
        self.logs[key] += [job.id] * ("read" not in kinds)
        self.answers += [[*self.logs[key]]] * ("." not in job.id)
        for index, order in enumerate(job.orders):
            match order:
                case "send", to, _:
                    self.sends[to].append(child_of(job, index))
                case "set", name, delay, _:
                    timers[name] = child_of(job, index), now + delay
                case "cancel", name:
                    timers.pop(name, None)
        if "delete" in kinds:
            self.logs[key], self.timers[key], self.dead[key] = [], {}, []


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        machine = self

        @dataclass
        class Worker(Durable[Job]):
            log: list[str] = field(default_factory=list)

            def handle(self, ctx, msg):
                machine.note(ctx.key, msg, self.log)
                kinds = kinds_of(msg.orders)
                self.log += [msg.id] * ("read" not in kinds)
                for index, order in enumerate(msg.orders):
                    match order:
                        case "send", to, _:
                            ctx.send(ctx.address(Worker, to), child_of(msg, index))
                        case "set", name, delay, _:
                            ctx.set_timer(name, delay, child_of(msg, index))
                        case "cancel", name:
                            ctx.cancel_timer(name)
                if msg.reply_to is not None:
                    ctx.send(msg.reply_to, self.log)
                if "delete" in kinds:
                    ctx.delete()
                if "raise" in kinds:
                    raise ValueError(msg.id)

        logging.disable()
        self.kind, self.kit = Worker, DurableKit([Worker], [Job], idle=1.5, max_active=1)
        self.model, self.saved, self.committing = Model(), Model(), None
        self.ids, self.wrong, self.found = map(str, itertools.count()), [], None
        self.begin()

    def begin(self):
        self.probe, self.inbox = Probe(self.kit.runtime), defaultdict(list)
        self.saved.answers = []
        self.model = copy.deepcopy(self.saved)
        self.committing = self.found = None

    def note(self, key, job, log):
        try:  # An error in here would only fail the turn.
            assert log == self.model.logs[key]
            self.model.turn(key, Job(job.id, job.orders), self.kit.time(), self.inbox)
        except Exception as error:
            self.wrong.append(error)

    @rule(key=KEYS, orders=ORDERS)
    def ask(self, key, orders):
        self.inbox[key].append(id := next(self.ids))
        self.probe.ask(self.kit.address(self.kind, key), Job, id, orders)

    @rule(budget=st.sampled_from([1, 100]))
    def run_turns(self, budget):
        self.kit.engine.step(budget)

    @rule()
    def read(self):
        """Read, or else bring back what was read, which may be stale by now."""
        keeper, found, self.found = self.kit._keeper, self.found, None
        if found is not None:
            keeper.end_read(found)
        elif wanted := keeper.begin_read():
            self.found = self.kit._database.read(wanted)

    @rule()
    def commit(self):
        """Commit, or else confirm the commit, which may be lost to a restart."""
        keeper, receipt, self.committing = self.kit._keeper, self.committing, None
        if receipt is not None:
            keeper.end_commit(receipt)
        elif (batch := keeper.begin_commit()) is not None:
            self.committing = self.kit._database.commit(batch)
            self.saved = copy.deepcopy(self.model)

    @rule(seconds=st.sampled_from([0, 1, 2]))
    def let_time_pass(self, seconds):
        self.kit._clock.advance(seconds)
        self.kit._scan("Worker")

    @rule(key=KEYS, name=NAMES, orders=ORDERS, pauses=st.integers(0, 3))
    def race_a_timer(self, key, name, orders, pauses):
        """Have a turn come between the reading of a timer and its firing, as is rare by chance."""
        self.ask(key, (("set", name, 1, ()),))
        self.settle()
        self.let_time_pass(1)
        self.read()
        self.ask(key, orders)
        for step in [lambda: self.run_turns(100), self.commit, self.commit][:pauses]:
            step()
        self.read()

    @rule()
    def restart(self):
        self.kit.restart()
        self.begin()

    @rule()
    def settle(self):
        if self.found is not None:
            self.read()
        if self.committing is not None:
            self.commit()
        self.kit.settle()
        self.saved = copy.deepcopy(self.model)
        assert not any((*self.inbox.values(), *self.model.sends.values()))
        assert len(self.probe.messages) == len(self.model.answers)

    @invariant()
    def the_store_and_the_answers_are_the_saved_models(self):
        assert not self.wrong
        kit, saved = self.kit, self.saved
        dead = kit.dead_letters()
        for key in "abc":
            assert kit.state(self.kind, key).log == saved.logs[key]
            assert kit.timers(self.kind, key) == {n: t[0] for n, t in saved.timers[key].items()}
            ids = [each.message.id for each in dead if each.to == kit.address(self.kind, key)]
            assert sorted(ids) == sorted(saved.dead[key])
        heard = ["failed" if each in self.probe.errors else each for each in self.probe.messages]
        assert heard == saved.answers[: len(heard)]

    def teardown(self):
        try:
            with self.kit:
                self.settle()
                self.kit.advance(100)
                self.settle()
                self.the_store_and_the_answers_are_the_saved_models()
                assert not any(self.model.timers.values())
                assert self.kit.runtime.actors() == []
        finally:
            logging.disable(logging.NOTSET)


TestDurableActorsAgreeWithAPlainModel = Machine.TestCase
TestDurableActorsAgreeWithAPlainModel.settings = settings(
    max_examples=60, stateful_step_count=50, deadline=None, derandomize=True, database=None
)
