"""`statistics`, `actors` and `dump`."""

import trio
from core.puppets import Bare, Call, boom, ignore, keep_in

from swactor_core import Restart


async def test_statistics_count_what_is_pending_and_what_has_happened(rig, runtime):
    a, b, kept = await rig.spawn(), await rig.spawn(supervise=Restart()), []
    gone = await rig.spawn()
    await rig.end("kill", gone)
    await rig.send(gone, 1, 2)
    await rig.send(b, boom)

    def act(ctx):
        ctx.ask(b, Call, keep_in(kept), then=ignore)
        for _ in range(2):
            ctx.spawn_task(trio.sleep_forever, pause=True)
        for _ in range(3):
            ctx.spawn_task(trio.sleep_forever, daemon=True)
        for _ in range(4):
            ctx.send_after(9, None)

    await rig.send(a, act, *range(5))
    before = runtime.statistics()
    assert (before.actors, before.asks, before.work, before.daemons) == (2, 1, 2, 3)
    assert (before.timers, sum(worker.queued for worker in before.workers)) == (4, 5)
    assert (before.dead_letters, before.failures, before.restarts) == (2, 1, 1)
    assert len(before.workers) == runtime.config.num_workers
    assert sum(worker.actors for worker in before.workers) == 2
    await rig.send(b, *range(100))
    assert runtime.statistics().handled - before.handled == 100


async def test_actors_says_what_each_is_doing(rig, runtime):
    async def upload():
        await trio.sleep_forever()

    running, kept = await rig.spawn(name="db", worker=0), []
    paused, stopping = await rig.spawn(parent=running, kind=Bare), await rig.spawn()
    draining = await rig.spawn(on_drain=lambda ctx: ctx.spawn_task(upload))
    restarting = await rig.spawn(supervise=Restart(delay=1))
    await rig.do(running, lambda ctx: ctx.stash(1))
    await rig.do(paused, lambda c: c.ask(running, Call, keep_in(kept), then=ignore, pause=True))
    await rig.send(paused, 1, 2)
    await rig.pause(stopping)
    for actor, how in ((stopping, "stop"), (draining, "stop"), (restarting, "fail")):
        await rig.end(how, actor)

    infos = runtime.actors()
    assert [info.address for info in infos] == [running, paused, stopping, draining, restarting]
    assert [i.state for i in infos] == ["running", "paused", "stopping", "draining", "restarting"]
    top, child = infos[:2]
    assert (top.name, top.type, top.worker, top.parent) == ("db", "Puppet", 0, None)
    assert (top.stashed, top.unanswered, child.queued, child.parent) == (1, 1, 2, running)
    assert "db" in child.waiting_for[0]
    assert "upload" in infos[3].waiting_for[0]


async def test_dump_draws_the_tree_with_one_line_for_each_actor_whatever_its_name(rig, runtime):
    a, _ = await rig.spawn(name="a"), await rig.spawn(name="b\nfake\r\x1b[2J\u2028")
    await rig.spawn(parent=await rig.spawn(parent=a, name="child"), name="grandchild")
    lines = runtime.dump().splitlines()
    assert [len(line) - len(line.lstrip()) for line in lines] == [0, 2, 4, 0]
    for line, name in zip(lines, ["'a'", "'child'", "'grandchild'", "fake"], strict=True):
        assert name in line
        assert line.isprintable()
