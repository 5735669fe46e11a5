-- What all tenants share. This schema comes after the tenant's own on every search path.

-- A node is alive for as long as it has a row here. A transaction that writes holds a lock on its
-- node's row, so once the row is gone, the node has committed all that it ever will.
CREATE TABLE node_leases (
    fence BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- What a `host` column holds.
    name TEXT GENERATED ALWAYS AS (fence::text) STORED,
    -- The start of the application_name of the node's sessions.
    node TEXT NOT NULL,
    expires_at TIMESTAMPTZ NOT NULL
) WITH (fillfactor = 30);

-- The number of each session's last commit. A node that has missed the answer to a commit finds it
-- here. A transaction's id would not do, since the server reuses ids after a crash.
CREATE TABLE node_commits (
    session BIGINT PRIMARY KEY,
    number BIGINT NOT NULL,
    is_closed BOOLEAN NOT NULL,
    at TIMESTAMPTZ NOT NULL
) WITH (fillfactor = 30);

-- An index takes at most 2,700 bytes of a key, so a longer text is indexed by its hash.
CREATE FUNCTION key_of(text) RETURNS bytea LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
AS $$ SELECT sha256(decode(replace($1, E'\\', E'\\\\'), 'escape')) $$;

CREATE FUNCTION begin_write(own_fence bigint, own_session bigint, own_number bigint, turn text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF turn IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(turn, 0));
    END IF;
    PERFORM FROM node_leases WHERE fence = own_fence AND expires_at > clock_timestamp() FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'lease % has run out', own_fence USING ERRCODE = 'TC001';
    END IF;
    INSERT INTO node_commits VALUES (own_session, own_number, FALSE, now())
    ON CONFLICT (session) DO UPDATE SET number = own_number, at = now()
    WHERE NOT node_commits.is_closed;
    IF NOT FOUND THEN
        RAISE 'the node has given this session up' USING ERRCODE = 'connection_failure';
    END IF;
END $$;

-- The insert waits for a transaction of the session that is still open, and so sees how that ends.
CREATE FUNCTION close_session(broken bigint, session_name text) RETURNS bigint LANGUAGE sql AS $$
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = session_name AND usename = current_user;
    INSERT INTO node_commits VALUES (broken, 0, TRUE, now())
    ON CONFLICT (session) DO UPDATE SET is_closed = TRUE, at = now() RETURNING number;
$$;

-- The server ends an idle transaction by itself, but not one that is stuck in sending a result to a
-- stopped node.
CREATE FUNCTION end_expired_leases() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM node_leases WHERE expires_at <= clock_timestamp()) THEN
        PERFORM pg_terminate_backend(pid, 500) FROM pg_stat_activity JOIN node_leases
            ON starts_with(application_name, node) AND xact_start < expires_at
        WHERE expires_at <= clock_timestamp() AND usename = current_user AND pid != pg_backend_pid();
        DELETE FROM node_leases WHERE fence IN (
            SELECT fence FROM node_leases WHERE expires_at <= clock_timestamp()
            FOR UPDATE SKIP LOCKED);
    END IF;
END $$;

CREATE FUNCTION take_lease(own_node text, seconds float8) RETURNS bigint LANGUAGE sql AS $$
    SELECT end_expired_leases();
    DELETE FROM node_commits WHERE session IN (
        SELECT session FROM node_commits WHERE at < now() - interval '1 day' FOR UPDATE SKIP LOCKED);
    INSERT INTO node_leases (node, expires_at)
    VALUES (own_node, clock_timestamp() + make_interval(secs => seconds)) RETURNING fence;
$$;

CREATE FUNCTION renew_lease(own_fence bigint, seconds float8) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    is_renewed boolean;
BEGIN
    UPDATE node_leases SET expires_at = clock_timestamp() + make_interval(secs => seconds)
    WHERE fence = own_fence AND expires_at > clock_timestamp();
    is_renewed := FOUND;
    PERFORM end_expired_leases();
    RETURN is_renewed;
END $$;

CREATE FUNCTION is_lease_held(holder text) RETURNS boolean LANGUAGE sql AS $$
    SELECT end_expired_leases();
    SELECT EXISTS (SELECT FROM node_leases WHERE name = holder);
$$;
