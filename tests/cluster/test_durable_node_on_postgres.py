"""The tests of one node and of the operator's command, again on a real PostgreSQL.

Most run on virtual time. So here a call to the server blocks, and brings the virtual time along for
the server's clock. The tests on real time, and those of several nodes, have neither change.
"""

import durable_support
import pytest
import trio
from test_durable_command import (  # noqa: F401
    command,
    test_it_runs_as_a_module_beside_a_node,
    test_mail_is_listed_and_discarded,
    test_state_is_json_without_the_applications_classes,
    test_the_summary_counts_each_kinds_actors_and_mail,
)
from test_durable_node import *  # noqa: F403

from swactor_trio.cluster import join_cluster
from swactor_trio.net import open_node

del test_bad_arguments_are_refused_and_the_node_can_still_join  # noqa: F821
del test_shards_are_stable_and_a_new_node_takes_only_its_share  # noqa: F821


@pytest.fixture
def store(url):
    return url


@pytest.fixture(autouse=True)
def on_postgres(url, request, monkeypatch):
    def join(node, _, **options):
        return join_cluster(node, url, lease=600, **options)

    def node_with_a_secret(**options):
        return open_node(**{"secret": "sixteen bytes long"} | options)

    monkeypatch.setattr(durable_support, "join_cluster", join)
    monkeypatch.setattr(durable_support, "open_node", node_with_a_secret)
    if "autojump_clock" in request.fixturenames:
        follow_virtual_time(monkeypatch)


def follow_virtual_time(monkeypatch):
    from psycopg import pq

    from swactor_trio.cluster._store import connection, functions

    async def exchange(self, pg, statement, parameters):
        await trio.lowlevel.checkpoint()
        pg.exec_(f"SET test.now = '{trio.current_time()!r}'".encode())
        if parameters is None:
            return pg.exec_(statement)
        return pg.exec_params(statement, parameters, None, [1] * len(parameters))

    async def connect(conninfo):
        return pq.PGconn.connect(conninfo.encode())

    clock = "date_part('epoch', clock_timestamp())", "current_setting('test.now')::float8"
    monkeypatch.setattr(functions, "_DEFINITION", functions._DEFINITION.replace(*clock))
    monkeypatch.setattr(connection.Connection, "_exchange", exchange)
    monkeypatch.setattr(connection, "_dial", connect)
