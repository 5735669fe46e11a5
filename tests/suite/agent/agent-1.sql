CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    started_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    title TEXT NOT NULL,
    system TEXT NOT NULL
) STRICT;
CREATE TABLE messages (
    id INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL REFERENCES conversations,
    number INTEGER NOT NULL,
    at INTEGER NOT NULL,
    message TEXT NOT NULL,
    UNIQUE (conversation, number)
) STRICT;
CREATE VIRTUAL TABLE words USING fts5 (text, content = '', tokenize = 'porter unicode61 remove_diacritics 2');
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
    used_at INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'active'
) STRICT;
INSERT INTO conversations VALUES ('019b5a00-0000-7000-8000-000000000001', 1798272000000000, 1798272009000000, '数羊', '["The old prompt."]');
INSERT INTO messages (conversation, number, at, message) SELECT conversations.id, key, started_at, value FROM conversations, json_each('[
    {"role": "user", "text": "数羊"},
    {"role": "assistant", "text": "", "model": "m", "calls": [{"id": "a", "tool": "execute_code", "arguments": {"code": "print(7)"}}],
     "thoughts": [{"text": "Count."}, {"signature": "c2ln"}, {"opaque": {"type": "redacted_thinking"}}]},
    {"role": "tool", "call_id": "a", "tool": "execute_code", "text": "7\n"},
    {"role": "assistant", "text": "Seven.", "model": "m", "calls": []}
]');
INSERT INTO words (rowid, text) VALUES (1, ' 数  羊 '), (4, 'Seven.');
INSERT INTO compressions SELECT id, 0, started_at, '{"parent": null, "cleared_before": 3, "summarised_before": 3, "summary": "The old summary.", "tokens_before": 40, "tokens_after": 30}' FROM conversations;
INSERT INTO proposals VALUES (1, 1798272009000000, 'staged', '[{"path": "MEMORY.md", "is_line": true, "old": null, "new": "- Sheep are counted."}]');
INSERT INTO skills VALUES ('old', 3, 1798272009000000, 'active');
PRAGMA user_version = 1;
