-- Each message that the gateway has accepted or refused. Its row stays, so that a second delivery is recognised.
CREATE TABLE gateway_messages (
    id INTEGER PRIMARY KEY,
    platform TEXT NOT NULL,
    chat TEXT NOT NULL,
    message_id TEXT NOT NULL,
    at INTEGER NOT NULL,
    is_refused INTEGER NOT NULL,
    -- Who has sent it, and where replies go, as JSON. Neither is kept of a refused message.
    sender TEXT,
    reply_to TEXT,
    -- The whole message as JSON, until it has been handled.
    event TEXT,
    -- The run that an /undo has chosen, so that it does not choose another after a crash.
    run_id TEXT,
    UNIQUE (platform, chat, message_id)
) STRICT;
CREATE INDEX gateway_unhandled ON gateway_messages (platform, chat, id) WHERE event IS NOT NULL;

CREATE TABLE gateway_platforms (
    name TEXT PRIMARY KEY,
    -- How far the platform's messages have been received, as JSON.
    position TEXT,
    -- The state of the connection, in words.
    status TEXT
) STRICT;

-- The people whom a pairing code has admitted.
CREATE TABLE gateway_people (
    platform TEXT NOT NULL,
    sender TEXT NOT NULL,
    is_admin INTEGER NOT NULL,
    at INTEGER NOT NULL,
    PRIMARY KEY (platform, sender)
) STRICT;

-- Each admin's own chat, to which questions and failures go if the config names no other.
CREATE TABLE gateway_admin_chats (
    platform TEXT NOT NULL,
    sender TEXT NOT NULL,
    chat TEXT NOT NULL,
    PRIMARY KEY (platform, sender)
) STRICT;

CREATE TABLE pairing_codes (
    hash TEXT PRIMARY KEY,
    is_admin INTEGER NOT NULL,
    at INTEGER NOT NULL
) STRICT;

CREATE TABLE pairing_failures (
    platform TEXT NOT NULL,
    sender TEXT NOT NULL,
    message_id TEXT NOT NULL,
    at INTEGER NOT NULL,
    PRIMARY KEY (platform, sender, message_id)
) STRICT;

-- What a chat has been asked to approve, under the code that /approve and /deny name.
CREATE TABLE gateway_questions (
    code TEXT PRIMARY KEY,
    -- It is 'call', 'dry_run', 'undo' or 'job'.
    kind TEXT NOT NULL,
    conversation TEXT,
    -- The question about a call is open only while this outcome is the last of its task.
    outcome INTEGER REFERENCES outbox,
    run_id TEXT NOT NULL,
    digest TEXT,
    -- The chat whose request has led to the question, as JSON.
    asked_for TEXT NOT NULL,
    is_closed INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX gateway_questions_by_chat ON gateway_questions (asked_for ->> 'chat') WHERE NOT is_closed;
