-- Times are microseconds since the Unix epoch. queue-postgres-1.sql has the same tables.
CREATE TABLE queue_batches (
    -- This is random, and the ids of the batch's runs start with it.
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    -- One of open, running, cancelled and finished.
    state TEXT NOT NULL,
    limits TEXT NOT NULL,
    -- The grants of the node that took the batch, as JSON. Only nodes that have the same run it.
    grants TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    jobs INTEGER NOT NULL DEFAULT 0,
    -- The size of its jobs, results and files.
    bytes INTEGER NOT NULL DEFAULT 0,
    last_result INTEGER NOT NULL DEFAULT 0,
    succeeded INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    timed_out INTEGER NOT NULL DEFAULT 0,
    pending_approval INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX queue_batches_running ON queue_batches (created_at) WHERE state = 'running';

-- The requests that brought a batch's jobs, by which a repeated request is recognised.
CREATE TABLE queue_parts (
    batch INTEGER NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (batch, digest)
) STRICT;

CREATE TABLE queue_jobs (
    batch INTEGER NOT NULL,
    number INTEGER NOT NULL,
    id_hash TEXT NOT NULL,
    line TEXT NOT NULL,
    PRIMARY KEY (batch, number),
    UNIQUE (batch, id_hash)
) STRICT;

-- A job has a row here until it has its final result. The rows are small, since each is rewritten.
CREATE TABLE queue_work (
    batch INTEGER NOT NULL,
    number INTEGER NOT NULL,
    -- The lease under which a node has claimed the job.
    host TEXT,
    not_before INTEGER NOT NULL DEFAULT 0,
    claims INTEGER NOT NULL DEFAULT 0,
    -- How often the job's node has died while it had the job.
    takeovers INTEGER NOT NULL DEFAULT 0,
    -- How often in a row the job was put back to wait. Each wait is twice as long as the last.
    delays INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    problem TEXT,
    -- The digest of the question that the job waits for, and the result that says so.
    question TEXT,
    pending_result INTEGER,
    PRIMARY KEY (batch, number)
) STRICT;
CREATE INDEX queue_work_free ON queue_work (batch, not_before DESC, number)
    WHERE host IS NULL AND takeovers < 2;
CREATE INDEX queue_work_claimed ON queue_work (batch, host) WHERE host IS NOT NULL;
CREATE INDEX queue_work_suspect ON queue_work (batch, not_before DESC, number)
    WHERE host IS NULL AND takeovers >= 2;
CREATE INDEX queue_work_stuck ON queue_work (batch, not_before) WHERE problem IS NOT NULL;

-- A batch's results are numbered in the order of their commits, so a reader that pages misses none.
CREATE TABLE queue_results (
    batch INTEGER NOT NULL,
    number INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    -- For a graded job, its task and its verdict as a JSON array.
    grade TEXT,
    line TEXT NOT NULL,
    PRIMARY KEY (batch, number)
) STRICT;

CREATE TABLE queue_files (
    batch INTEGER NOT NULL,
    -- The hash of the job's id and the file's path.
    name_hash TEXT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (batch, name_hash)
) STRICT;
