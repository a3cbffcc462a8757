"""The script that makes a PostgreSQL schema a store: its tables, and the functions that use them.

The functions are no part of the stored format. Their names end in a digest of their text, so two
releases can share a store, each with its own.
"""

import hashlib
import re
from importlib import resources

from . import schema
from .interface import PAGE
from .shared import PAGE_BYTES

TABLES = ("format", "nodes", "shards", "state", "mail", "repeats")

_TYPES = schema.Types('TEXT COLLATE "C"', "BYTEA", "BIGSERIAL PRIMARY KEY")
_FRAGMENTS = {
    "page": PAGE,
    "waiting": """timer IS NULL AND error IS NULL
        AND (m.sender IS NULL OR NOT EXISTS (SELECT FROM nodes WHERE id = m.sender))""",
    "after": "key >= coalesce(a->>1, '') AND key IS DISTINCT FROM a->>1",
    "fits": f"sum(octet_length(message)) OVER so_far - octet_length(message) <= {PAGE_BYTES}",
    **{
        column: f"replace(encode({column}, 'base64'), chr(10), '')"
        for column in ("data", "answers", "message")
    },
}
# A plan is kept for as long as the connection is, and may be made while the tables are empty.
_DEFINITION = """
    CREATE OR REPLACE FUNCTION {name}(me text, given json, blob bytea) RETURNS SETOF json
    LANGUAGE plpgsql {stable} SET search_path = "{schema}", pg_temp SET jit = off
    SET enable_seqscan = off SET enable_bitmapscan = off SET extra_float_digits = 3
    SET plan_cache_mode = force_generic_plan AS $body$
    DECLARE
        a jsonb := given; now float8 := date_part('epoch', clock_timestamp());
        e jsonb; n bigint; known bool; mine int[]; word text COLLATE "C" := '';
    BEGIN {durable} {body}; END $body$;"""
_DURABLE = """IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true); END IF;"""
# A standby would answer a read with a state that is behind, and with mail that has been handled.
_PRIMARY = """IF pg_is_in_recovery() THEN
    RAISE read_only_sql_transaction USING MESSAGE = 'the server is a standby'; END IF;"""
DURABLE = f"DO $$ BEGIN {_DURABLE} END $$"
"""Makes the commit of this transaction wait for the disk, whatever the server's default is."""

_SOURCE = resources.files(__package__).joinpath("postgres.sql").read_text("utf-8")
_BODIES = re.findall(r"^-- (stable )?function (\w+)\n(.*?^END)$", _SOURCE, re.MULTILINE | re.DOTALL)
_TEXT = repr((_BODIES, _FRAGMENTS, _DEFINITION, _DURABLE, _PRIMARY))
_DIGEST = hashlib.sha256(_TEXT.encode()).hexdigest()[:8]


def names(space: str) -> dict[str, str]:
    """The full name of each function in this schema, whose own name `Url` has checked."""
    return {name: f'"{space}".{name}_{_DIGEST}' for _, name, _ in _BODIES}


def setup(space: str) -> str:
    """A script that makes whatever is missing, or raises. Many may run it at once."""
    functions = "".join(
        _DEFINITION.format(
            name=names(space)[name],
            schema=space,
            stable=stable,
            durable=_PRIMARY if stable else _DURABLE,
            body=body.format(**_FRAGMENTS),
        )
        for stable, name, body in _BODIES
    )
    tables = "ARRAY['" + "', '".join(TABLES) + "']"
    return f"""
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT pg_advisory_xact_lock(hashtext('{space}'));
    SET LOCAL search_path = "{space}", pg_temp;
    DO $setup$ DECLARE present text[]; name text; stored int; BEGIN
        IF getdatabaseencoding() NOT IN ('UTF8', 'SQL_ASCII') THEN
            RAISE 'its database cannot hold every key: create one with ENCODING UTF8';
        END IF;
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{space}') THEN
            CREATE SCHEMA "{space}";
        ELSIF NOT has_schema_privilege('{space}', 'USAGE') THEN
            RAISE insufficient_privilege USING MESSAGE = 'permission denied for the schema';
        END IF;
        present := ARRAY(
            SELECT relname FROM pg_class WHERE relnamespace = '"{space}"'::regnamespace);
        IF present = '{{}}' THEN
            {";".join(schema.statements(_TYPES))};
            ALTER TABLE state SET (fillfactor = 80);
            ALTER TABLE repeats SET (fillfactor = 80);
            ALTER TABLE mail SET (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = off);
        ELSIF NOT present @> {tables} THEN
            RAISE 'it holds some other program''s tables: add ?schema=NAME to the URL';
        END IF;
        SELECT version INTO stored FROM format;
        IF stored <> {schema.FORMAT} THEN
            RAISE 'it has format %, and this release reads only format {schema.FORMAT}: '
                'upgrade swactor-trio', stored;
        END IF;
        FOREACH name IN ARRAY {tables} LOOP
            IF name <> 'format' AND NOT (SELECT bool_and(has_table_privilege(name, each))
                FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) each) THEN
                RAISE insufficient_privilege USING MESSAGE = 'permission denied for table ' || name;
            END IF;
        END LOOP;
        PERFORM FROM mail_id_seq;
        IF to_regproc('{names(space)["commit"]}') IS NULL THEN {functions} END IF;
    END $setup$"""
