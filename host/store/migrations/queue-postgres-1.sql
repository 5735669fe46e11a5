-- queue-1.sql explains these tables.
CREATE TABLE queue_batches (
    key BIGINT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    limits TEXT NOT NULL,
    grants TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    changed_at BIGINT NOT NULL,
    jobs BIGINT NOT NULL DEFAULT 0,
    bytes BIGINT NOT NULL DEFAULT 0,
    last_result BIGINT NOT NULL DEFAULT 0,
    succeeded BIGINT NOT NULL DEFAULT 0,
    failed BIGINT NOT NULL DEFAULT 0,
    timed_out BIGINT NOT NULL DEFAULT 0,
    pending_approval BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX queue_batches_running ON queue_batches (created_at) WHERE state = 'running';

CREATE TABLE queue_parts (
    batch BIGINT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (batch, digest)
);

CREATE TABLE queue_jobs (
    batch BIGINT NOT NULL,
    number BIGINT NOT NULL,
    id_hash TEXT NOT NULL,
    line TEXT NOT NULL,
    PRIMARY KEY (batch, number),
    UNIQUE (batch, id_hash)
);

-- Each job leaves two dead rows at the head of an index that every claim reads, so vacuum must not
-- wait for a share of a large table.
CREATE TABLE queue_work (
    batch BIGINT NOT NULL,
    number BIGINT NOT NULL,
    host TEXT,
    not_before BIGINT NOT NULL DEFAULT 0,
    claims BIGINT NOT NULL DEFAULT 0,
    takeovers BIGINT NOT NULL DEFAULT 0,
    delays BIGINT NOT NULL DEFAULT 0,
    failures BIGINT NOT NULL DEFAULT 0,
    problem TEXT,
    question TEXT,
    pending_result BIGINT,
    PRIMARY KEY (batch, number)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX queue_work_free ON queue_work (batch, not_before DESC, number)
    WHERE host IS NULL AND takeovers < 2;
CREATE INDEX queue_work_claimed ON queue_work (batch, host) WHERE host IS NOT NULL;
CREATE INDEX queue_work_suspect ON queue_work (batch, not_before DESC, number)
    WHERE host IS NULL AND takeovers >= 2;
CREATE INDEX queue_work_stuck ON queue_work (batch, not_before) WHERE problem IS NOT NULL;

CREATE TABLE queue_results (
    batch BIGINT NOT NULL,
    number BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    grade TEXT,
    line TEXT NOT NULL,
    PRIMARY KEY (batch, number)
);

CREATE TABLE queue_files (
    batch BIGINT NOT NULL,
    name_hash TEXT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (batch, name_hash)
);
