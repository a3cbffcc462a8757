"""The bank keeps its total, and every transfer that it answered, whenever it is killed."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing

import pytest
from example_support import EXAMPLES, either_signal, run, start

from swactor_trio.cluster._kinds import split_state
from swactor_trio.cluster._operator import as_json

KILLS = 60
OPTIONS = ["--accounts", "8", "--customers", "20", "--every", "0.02", "--verbose"]

# Each run is forked from one process that has done the imports, which take longer than a run does.
# The first kills come while a run starts and makes its tables; the rest, after its first answer.
KILLER = f"""
import json, os, random, signal, sys, time
sys.path.insert(0, {str(EXAMPLES)!r})
import bank
seeded = random.Random(15)
for kill in range({KILLS}):
    read, write = os.pipe()
    if not (child := os.fork()):
        os.dup2(write, 1)
        bank.main()
    os.close(write)
    with open(read) as said:
        early = kill < 6 or kill % 10 == 0
        text = "" if early else said.readline() + said.readline()
        time.sleep(seeded.uniform(0, 0.01 * kill if kill < 6 else 0.06))
        os.kill(child, signal.SIGKILL)
        text += said.read()
    print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), text]), flush=True)
"""


def accounts_in(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        rows = db.execute("SELECT key, data FROM state").fetchall()
        (waiting,) = db.execute("SELECT count(*) FROM mail WHERE timer IS NULL").fetchone()
        (timers,) = db.execute("SELECT count(*) FROM mail WHERE timer IS NOT NULL").fetchone()
    accounts = {key: {n: as_json(v) for n, v in split_state(data).items()} for key, data in rows}
    return accounts, waiting, timers


def test_it_runs_with_no_set_up_and_goes_on_where_it_was(tmp_path):
    totals = []
    for _ in range(2):
        status, out, err = run("bank.py", "--seconds", 0.3, cwd=tmp_path)
        assert (status, err) == (0, "")
        assert out.endswith("100 accounts hold 10,000,000 cents, which is right\n")
        made, _, ever = (int(n.replace(",", "")) for n in re.findall(r"\d[\d,]*", out)[1:4])
        totals.append((made, ever))
    assert totals[1][1] >= totals[0][1] + totals[1][0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_kill_9_loses_no_answered_transfer_and_makes_none_twice(tmp_path):
    command = [sys.executable, "-c", KILLER, *OPTIONS, "--seconds", "60"]
    killer = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (killer.returncode, killer.stderr) == (0, "")
    runs = [json.loads(line) for line in killer.stdout.splitlines()]
    assert [status for status, _ in runs] == [-9] * KILLS
    numbers = defaultdict(list)
    for _, text in runs:
        for account, number in re.findall(r"^(\S+) transfer (\d+):", text, re.M):
            numbers[account].append(int(number))
    assert sum("transfer" in text for _, text in runs) >= 45

    accounts, waiting, timers = accounts_in(tmp_path / "bank.db")
    for name, answered in numbers.items():
        # Had an answered transfer been lost, a later one would have taken its number.
        assert len({*answered}) == len(answered)
        assert max(answered) <= accounts[name]["sent"]
    assert sum(each["sent"] - each["received"] for each in accounts.values()) == waiting
    assert timers == 8
    status, out, _ = run("bank.py", "--accounts", 8, "--seconds", 0.1, cwd=tmp_path)
    assert (status, out.splitlines()[-1]) == (0, "8 accounts hold 800,000 cents, which is right")


@either_signal
def test_a_signal_ends_it_with_an_audit_and_a_second_bank_is_refused(number, tmp_path):
    with start("bank.py", "--seconds", "inf", cwd=tmp_path) as bank:
        bank.expect("customers are at work")
        status, _, err = run("bank.py", cwd=tmp_path)
        assert status == 1 and "in use by another node" in err and "Traceback" not in err
        status, out, err = bank.finish(number)
    assert (status, err) == (0, "") and "which is right" in out
