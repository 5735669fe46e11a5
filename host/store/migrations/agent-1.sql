-- Times are microseconds since the Unix epoch.

CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    started_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    title TEXT NOT NULL,
    -- The layers of the system prompt, as a JSON list.
    system TEXT NOT NULL
) STRICT;

-- Only ever added to.
CREATE TABLE messages (
    id INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL REFERENCES conversations,
    number INTEGER NOT NULL,
    at INTEGER NOT NULL,
    message TEXT NOT NULL,
    UNIQUE (conversation, number)
) STRICT;

-- By the id of the message.
CREATE VIRTUAL TABLE words USING fts5 (text, content = '', tokenize = 'porter unicode61 remove_diacritics 2');

-- What the model is shown of a conversation. Each follows from the one before it.
CREATE TABLE compressions (
    conversation TEXT NOT NULL REFERENCES conversations,
    number INTEGER NOT NULL,
    at INTEGER NOT NULL,
    view TEXT NOT NULL,
    PRIMARY KEY (conversation, number)
) STRICT;

CREATE TABLE proposals (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    state TEXT NOT NULL,
    edits TEXT NOT NULL
) STRICT;

CREATE TABLE skills (
    name TEXT PRIMARY KEY,
    uses INTEGER NOT NULL DEFAULT 0,
    -- Or when it was first seen.
    used_at INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'active'
) STRICT;
