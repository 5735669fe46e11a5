-- Times are microseconds since the Unix epoch.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL UNIQUE,
    started_at INTEGER NOT NULL,
    ended_at INTEGER,
    status TEXT,
    -- The lock file of the process that is at work on it.
    host TEXT,
    backend TEXT NOT NULL,
    workspace TEXT,
    is_dry_run INTEGER NOT NULL,
    undone TEXT NOT NULL DEFAULT 'no',
    -- It wrote something or asked to, and so is kept longer.
    has_effects INTEGER NOT NULL DEFAULT 0,
    title TEXT NOT NULL,
    why_final TEXT
) STRICT;
CREATE INDEX runs_without_effects ON runs (id) WHERE NOT has_effects;
CREATE INDEX runs_by_workspace ON runs (workspace, ended_at) WHERE has_effects;

-- Apart, since changing a row rewrites all of it.
CREATE TABLE scripts (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    script TEXT NOT NULL,
    start TEXT NOT NULL,
    result TEXT
) STRICT;

CREATE TABLE calls (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    number INTEGER NOT NULL,
    tool TEXT NOT NULL,
    reach TEXT NOT NULL,
    may_repeat INTEGER NOT NULL,
    state TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    ended_at INTEGER,
    approved_by TEXT,
    digest TEXT,
    arguments TEXT NOT NULL,
    result TEXT,
    error TEXT,
    PRIMARY KEY (run, number)
) STRICT;

-- The tape and stdin, in order, while the run can be resumed.
CREATE TABLE replay (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    is_input INTEGER NOT NULL,
    bytes BLOB NOT NULL
) STRICT;
CREATE INDEX replay_by_run ON replay (run);

CREATE TABLE files (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    path TEXT NOT NULL,
    before TEXT NOT NULL,
    after TEXT,
    conflict TEXT,
    is_mixed INTEGER NOT NULL,
    PRIMARY KEY (run, path)
) STRICT, WITHOUT ROWID;

CREATE TABLE contents (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    hash TEXT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (run, hash)
) STRICT;

CREATE TABLE questions (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    digest TEXT NOT NULL,
    answer TEXT,
    answered_by TEXT,
    question TEXT NOT NULL,
    PRIMARY KEY (run, digest)
) STRICT;

-- Only those that occur in the run's other rows, so that any process can mask them.
CREATE TABLE secrets (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (run, value)
) STRICT, WITHOUT ROWID;

-- Those that hold for every run.
CREATE TABLE approvals (
    digest TEXT PRIMARY KEY,
    approved_by TEXT NOT NULL,
    question TEXT NOT NULL
) STRICT;
