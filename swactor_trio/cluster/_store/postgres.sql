-- A store's calls for PostgreSQL. Each is one function, so no lock is held between two calls.
--
-- Each function takes the calling node's id as `me`, its arguments as the JSON `a`, and the bytes
-- that those point into as `blob`. It returns rows of JSON. `functions.py` adds the rest of each
-- definition: its variables, its settings, and the fragments that are named in braces.
--
-- A repeat record of the kind '' is the note of an eviction: its key is the node's id, and its
-- number is that of the node's last commit.

-- function join
BEGIN
    DELETE FROM nodes WHERE id = a->>'before';
    known := FOUND OR a->>'before' IS NULL
        OR EXISTS (SELECT FROM repeats WHERE kind = '' AND key = a->>'before');
    IF known AND a->>'before' IS NOT NULL THEN
        INSERT INTO repeats VALUES ('', a->>'before', split_part(me, '-', 1), -1, now, NULL)
        ON CONFLICT DO NOTHING;
    END IF;
    INSERT INTO nodes (id, seq, joined, expires, address, kinds, status)
    SELECT me, 0, now, now + (a->>'lease')::float8, a->>'address', a->>'kinds', 'joining'
    WHERE NOT EXISTS (SELECT FROM repeats WHERE kind = '' AND key = me)
    ON CONFLICT DO NOTHING;
    INSERT INTO shards (kind, shard)
    SELECT k, s FROM jsonb_array_elements_text(a->'kinds') k,
        generate_series(0, (a->>'shards')::int - 1) s
    ORDER BY k, s ON CONFLICT DO NOTHING;
    RETURN NEXT to_json(known);
END

-- function look
BEGIN
    IF a->'take' = '[]' THEN  -- A lease or a status that a crash loses is set by the next look.
        PERFORM set_config('synchronous_commit', 'off', true);
    END IF;
    IF (a->>'alone')::bool THEN  -- Of nodes that start together, only one may find itself alone.
        PERFORM pg_advisory_xact_lock(hashtext(current_schema()));
        known := NOT EXISTS (SELECT FROM nodes WHERE status = 'up' AND id <> me);
    END IF;
    UPDATE nodes SET expires = now + (a->>'lease')::float8, status = CASE
        WHEN known THEN 'up' WHEN a->>'status' = 'joining' THEN status ELSE a->>'status' END
    WHERE id = me;
    IF FOUND THEN
        FOR e IN SELECT * FROM jsonb_array_elements(a->'take') LOOP
            UPDATE shards SET node = me WHERE kind = e->>0 AND node IS NULL AND shard = ANY (ARRAY(
                SELECT shard FROM shards WHERE kind = e->>0 AND node IS NULL
                AND shard = ANY (ARRAY(SELECT jsonb_array_elements_text(e->1)::int))
                FOR UPDATE SKIP LOCKED));
        END LOOP;
    END IF;
    RETURN QUERY SELECT json_build_array(
        now,
        ARRAY(SELECT json_build_array(id, address, kinds::json, status, expires)
            FROM nodes ORDER BY joined, id),
        ARRAY(SELECT json_build_array(node, kind, array_agg(shard ORDER BY shard))
            FROM shards WHERE node IS NOT NULL GROUP BY node, kind ORDER BY node, kind),
        EXISTS (SELECT FROM (
                SELECT kind, array_agg(shard) AS held FROM shards WHERE node = me GROUP BY kind) s
            WHERE EXISTS (SELECT FROM mail m
                WHERE kind = s.kind AND shard = ANY (s.held) AND {waiting} OFFSET 0)));
END

-- function evict
BEGIN
    -- A call whose last bytes never came has run, and holds its node's row until it is ended.
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE wait_event IN ('ClientRead', 'ClientWrite')
        AND backend_xid = (SELECT xmax FROM nodes WHERE id = a->>'node' AND expires < now);
    PERFORM set_config('lock_timeout', '250ms', true);  -- Our own commits wait behind this.
    -- Both rows are locked in one order, so of two nodes that evict each other, one stays.
    PERFORM FROM nodes WHERE id IN (me, a->>'node') ORDER BY id FOR UPDATE;
    IF EXISTS (SELECT FROM nodes WHERE id = me) THEN
        DELETE FROM nodes WHERE id = a->>'node' AND (expires < now OR NOT (a->>'expired')::bool)
        RETURNING seq INTO n;
        IF FOUND THEN
            INSERT INTO repeats VALUES ('', a->>'node', split_part(a->>'node', '-', 1), n, now, NULL)
            ON CONFLICT DO NOTHING;
            RETURN NEXT to_json(true);
        END IF;
    END IF;
END

-- function leave
BEGIN
    DELETE FROM nodes WHERE id = me;
END

-- function tidy
BEGIN
    DELETE FROM repeats WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM repeats r WHERE written < now - (a->>'span')::float8 AND (
            kind = ''
            OR sender = split_part(me, '-', 1) AND number < (a->>'floor')::bigint
            OR sender NOT IN (
                SELECT split_part(id, '-', 1) FROM nodes
                UNION ALL SELECT sender FROM repeats WHERE kind = ''))
        LIMIT 10000 FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS n = ROW_COUNT;
    RETURN NEXT to_json(n = 10000);
END

-- function commit
BEGIN
    n := a->>'seq';
    UPDATE nodes SET seq = n, expires = now + (a->>'lease')::float8 WHERE id = me AND seq = n - 1;
    IF NOT FOUND THEN  -- Either an earlier try was saved, or this node is out.
        RETURN QUERY SELECT to_json(CASE WHEN is_called THEN last_value ELSE 0 END) FROM mail_id_seq
        WHERE EXISTS (SELECT FROM nodes WHERE id = me AND seq = n)
            OR EXISTS (SELECT FROM repeats WHERE kind = '' AND key = me AND number = n);
        RETURN;
    END IF;
    IF a ? 'states' THEN
        INSERT INTO state
        SELECT x->>0, x->>1, (x->2)::int, substr(blob, (x->3)::int, (x->4)::int)
        FROM jsonb_array_elements(a->'states') x
        ON CONFLICT (kind, key) DO UPDATE SET version = excluded.version, data = excluded.data;
    END IF;
    IF a ? 'erased' THEN
        FOR e IN SELECT * FROM jsonb_array_elements(a->'erased') LOOP
            DELETE FROM state WHERE kind = e->>0 AND key = e->>1 AND (e->2)::bool;
            DELETE FROM mail WHERE kind = e->>0 AND key = e->>1 AND timer IS NOT NULL;
            DELETE FROM mail WHERE kind = e->>0 AND key = e->>1 AND error IS NOT NULL;
        END LOOP;
    END IF;
    IF a ? 'handled' THEN
        DELETE FROM mail WHERE id = ANY (ARRAY(SELECT jsonb_array_elements(a->'handled')::bigint));
    END IF;
    IF a ? 'failed' THEN
        FOR e IN SELECT * FROM jsonb_array_elements(a->'failed') LOOP
            UPDATE mail SET error = e->>1, timer = NULL WHERE id = (e->0)::bigint;
        END LOOP;
    END IF;
    IF a ? 'cancelled' THEN
        FOR e IN SELECT * FROM jsonb_array_elements(a->'cancelled') LOOP
            DELETE FROM mail WHERE kind = e->>0 AND key = e->>1 AND timer = e->>2;
        END LOOP;
    END IF;
    IF a ? 'mail' THEN
        INSERT INTO mail (kind, key, shard, timer, due, sender, previous, message)
        SELECT x->>0, x->>1, (x->2)::int, x->>3, now + (x->4)::float8, x->>5, (x->>6)::bigint,
            substr(blob, (x->7)::int, (x->8)::int)
        FROM jsonb_array_elements(a->'mail') WITH ORDINALITY AS given (x, place) ORDER BY place;
    END IF;
    IF a ? 'freed' THEN
        FOR e IN SELECT * FROM jsonb_array_elements(a->'freed') LOOP
            UPDATE mail SET sender = NULL, previous = NULL
            WHERE kind = e->>0 AND key = e->>1 AND timer IS NULL AND error IS NULL
                AND sender = me AND previous = (e->2)::bigint;
        END LOOP;
    END IF;
    IF a ? 'repeats' THEN
        INSERT INTO repeats
        SELECT x->>0, x->>1, x->>2, (x->3)::bigint, now,
            nullif(substr(blob, (x->4)::int, (x->5)::int), '')
        FROM jsonb_array_elements(a->'repeats') x
        ON CONFLICT (kind, key, sender)
        DO UPDATE SET number = excluded.number, written = now, answers = excluded.answers;
    END IF;
    IF a ? 'released' THEN
        FOR e IN SELECT * FROM jsonb_array_elements(a->'released') LOOP
            UPDATE shards SET node = NULL WHERE kind = e->>0 AND shard = (e->1)::int AND node = me;
        END LOOP;
    END IF;
    RETURN QUERY SELECT to_json(CASE WHEN is_called THEN last_value ELSE 0 END) FROM mail_id_seq;
END

-- stable function read
BEGIN
    FOR e IN SELECT * FROM jsonb_array_elements(a) LOOP
        RETURN QUERY SELECT json_build_array(
            (SELECT json_build_array(version, {data}) FROM state
                WHERE kind = e->>0 AND key = e->>1 AND (e->2)::bool),
            ARRAY(SELECT json_build_array(sender, number, {answers}) FROM repeats
                WHERE kind = e->>0 AND key = e->>1 AND (e->2)::bool),
            ARRAY(SELECT json_build_array(id, timer, CASE WHEN {fits} THEN {message} END) FROM (
                SELECT * FROM mail m WHERE kind = e->>0 AND key = e->>1 AND {waiting}
                ORDER BY id LIMIT {page}) page WINDOW so_far AS (ORDER BY id) ORDER BY id),
            ARRAY(SELECT json_build_array(id, timer, CASE WHEN {fits} THEN {message} END) FROM (
                SELECT * FROM mail WHERE kind = e->>0 AND key = e->>1 AND timer IS NOT NULL
                    AND due <= now
                ORDER BY due, id LIMIT {page}) page
                WINDOW so_far AS (ORDER BY due, id) ORDER BY due, id));
    END LOOP;
END

-- stable function keys_with_sends
BEGIN
    mine := ARRAY(SELECT shard FROM shards WHERE node = me AND kind = a->>0);
    RETURN NEXT to_json(ARRAY(
        SELECT DISTINCT key FROM mail m WHERE kind = a->>0 AND {after} AND {waiting}
        AND shard = ANY (mine) AND mine <> '{{}}' ORDER BY key LIMIT {page}));
END

-- stable function due_timers
BEGIN
    mine := ARRAY(SELECT shard FROM shards WHERE node = me AND kind = a->>0);
    RETURN NEXT json_build_array(
        ARRAY(SELECT json_build_array(key, due, id) FROM mail
            WHERE kind = a->>0 AND timer IS NOT NULL AND shard = ANY (mine) AND mine <> '{{}}'
                AND (due, id) > ((a->>1)::float8, (a->>2)::bigint) AND due <= now
            ORDER BY due, id LIMIT {page}),
        (SELECT due - now FROM mail
            WHERE kind = a->>0 AND timer IS NOT NULL AND shard = ANY (mine) AND mine <> '{{}}'
                AND due > now
            ORDER BY due LIMIT 1));
END

-- stable function keys
BEGIN
    RETURN NEXT to_json(ARRAY(
        SELECT key FROM state WHERE kind = a->>0 AND {after} ORDER BY key LIMIT {page}));
END

-- stable function kinds
BEGIN
    LOOP
        word := least(
            (SELECT min(kind) FROM state WHERE kind > word),
            (SELECT min(kind) FROM mail WHERE kind > word AND timer IS NULL AND error IS NULL),
            (SELECT min(kind) FROM mail WHERE kind > word AND timer IS NOT NULL),
            (SELECT min(kind) FROM mail WHERE kind > word AND error IS NOT NULL));
        EXIT WHEN word IS NULL;
        RETURN NEXT to_json(word);
    END LOOP;
END

-- stable function dead_letters
BEGIN
    RETURN QUERY SELECT json_build_array(id, json_build_array(kind, key), {message}, error)
    FROM mail WHERE error IS NOT NULL AND id > (a->>0)::bigint ORDER BY id LIMIT (a->>1)::bigint;
END

-- function retry
BEGIN
    RETURN QUERY WITH dead AS (
        DELETE FROM mail WHERE id = (a->>0)::bigint AND error IS NOT NULL RETURNING *)
    INSERT INTO mail (kind, key, shard, due, message) SELECT kind, key, shard, now, message FROM dead
    RETURNING json_build_array(kind, key);
END

-- function discard
BEGIN
    DELETE FROM mail WHERE id = (a->>0)::bigint AND error IS NOT NULL;
    RETURN NEXT to_json(FOUND);
END
