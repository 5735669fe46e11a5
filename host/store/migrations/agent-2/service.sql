-- A conversation is the user's ('user'), a child agent's ('child') or a reviewer's ('review').
ALTER TABLE conversations ADD COLUMN kind TEXT NOT NULL DEFAULT 'user';
ALTER TABLE conversations ADD COLUMN options TEXT NOT NULL DEFAULT '{}';
-- The conversation that started this one. A script of `toolcell run` has none.
ALTER TABLE conversations ADD COLUMN parent TEXT;
-- The run whose call started this conversation.
ALTER TABLE conversations ADD COLUMN parent_run TEXT;
-- The nodes of the `todo` tool, as a JSON list.
ALTER TABLE conversations ADD COLUMN plan TEXT NOT NULL DEFAULT '[]';
-- The entrance that keeps the conversation for a chat, a peer or a job, and its own name for it.
-- The key is cleared when another conversation takes its place.
ALTER TABLE conversations ADD COLUMN entrance TEXT;
ALTER TABLE conversations ADD COLUMN key TEXT;
CREATE UNIQUE INDEX conversations_by_key ON conversations (entrance, key) WHERE key NOT NULL;
CREATE INDEX conversations_by_time ON conversations (kind, updated_at);
CREATE INDEX conversations_by_parent ON conversations (parent) WHERE parent NOT NULL;
CREATE INDEX conversations_by_run ON conversations (parent_run) WHERE parent_run NOT NULL;

-- Each accepted input is a task, and a conversation's tasks are worked on in the order of their ids.
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL REFERENCES conversations,
    at INTEGER NOT NULL,
    entrance TEXT NOT NULL,
    -- The models, grants and rules of the agent that accepted it, as JSON.
    setup TEXT NOT NULL,
    -- The sender's own name for the input, by which a second delivery is recognised.
    key TEXT,
    -- The task's node in the tree of events.
    node TEXT NOT NULL,
    state TEXT NOT NULL,
    -- The lock file of the process that is at work on it.
    host TEXT,
    -- The number that the input has among the conversation's messages, once work has begun.
    first_message INTEGER,
    input TEXT NOT NULL,
    -- Whether another node has asked the one that has the task to stop it.
    is_cancelled INTEGER NOT NULL DEFAULT 0,
    UNIQUE (conversation, key)
) STRICT;
CREATE INDEX inbox_unfinished ON inbox (conversation, id) WHERE state != 'done';

-- A task has a row for each time that work on it has ended.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY,
    task INTEGER NOT NULL REFERENCES inbox,
    entrance TEXT NOT NULL,
    at INTEGER NOT NULL,
    is_delivered INTEGER NOT NULL,
    outcome TEXT NOT NULL
) STRICT;
CREATE INDEX outbox_by_task ON outbox (task);
CREATE INDEX outbox_undelivered ON outbox (entrance, id) WHERE NOT is_delivered;

-- A node's id starts with its parent's id and a dot, so a range of ids is a subtree.
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    conversation TEXT,
    node TEXT NOT NULL,
    type TEXT NOT NULL,
    event TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_node ON events (node);
