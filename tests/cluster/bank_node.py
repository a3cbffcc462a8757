"""One process of the audited bank: `bank_node.py NAME URL PORT ADVERTISE LEASE`.

It prints a line of JSON for each ask, and leaves in good order when its input ends. BREAK in the
environment takes out a safeguard.
"""

import json
import os
import sys
import time

import trio
from audited_bank import ASKS, KINDS, MESSAGES, NEW, SECRET, Branch, Count, customer

from swactor_trio.cluster import join_cluster
from swactor_trio.cluster._shared.repeats import Record
from swactor_trio.cluster._store import functions
from swactor_trio.net import open_node


def take_out_the_fence():
    fence = "IF NOT FOUND THEN  -- Either"
    assert sum(fence in body for _, _, body in functions._BODIES) == 1
    functions._BODIES = [
        (stable, name, body.replace(fence, "IF false THEN --"))
        for stable, name, body in functions._BODIES
    ]
    functions._DIGEST = "unfenced"


def take_out_the_check_for_repeats():
    load = Record.__init__
    Record.__init__ = lambda record, stored=None: load(record)


def note(*ask):
    print(json.dumps(ask), flush=True)


async def main(name, url, port, advertise, lease):
    async with open_node(messages=MESSAGES, secret=SECRET) as node:
        where = {"port": int(port), "advertise": advertise, "lease": float(lease)}
        bank, stop = await join_cluster(node, url, kinds=KINDS, **where), trio.Event()
        if NEW:
            await node.runtime.ask(bank.address(Branch, name), Count)
        async with trio.open_nursery() as nursery:
            for number in range(4 if ASKS else 0):
                who = f"{name}.{number}"
                nursery.start_soon(customer, node, bank, who, note, time.monotonic, stop, 0.04)
            await trio.lowlevel.wait_readable(sys.stdin)
            stop.set()


if __name__ == "__main__":
    if broken := os.environ.get("BREAK"):
        {"fence": take_out_the_fence, "repeats": take_out_the_check_for_repeats}[broken]()
    trio.run(main, *sys.argv[1:])
