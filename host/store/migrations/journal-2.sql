-- The batches that have not finished, by the text with which the ids of their runs start.
CREATE TABLE batches (
    prefix TEXT PRIMARY KEY,
    started_at INTEGER NOT NULL
) STRICT;

-- The runs of those batches that had effects and were forgotten, so that no resume repeats their jobs.
CREATE TABLE forgotten_runs (
    prefix TEXT NOT NULL REFERENCES batches ON DELETE CASCADE,
    run_id TEXT NOT NULL,
    PRIMARY KEY (prefix, run_id)
) STRICT, WITHOUT ROWID;

-- Format 1 did not count a run whose effects the journal cannot see as one with effects.
UPDATE runs SET has_effects = 1
WHERE NOT is_dry_run AND (why_final LIKE 'it could act outside%' OR why_final LIKE 'its workspace cannot be put back%');

-- Changes that were made only in a shadow of the workspace: a dry run's, and those that wait for
-- approval. `files` has only those that reached the workspace.
CREATE TABLE proposed_files (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    path TEXT NOT NULL,
    before TEXT NOT NULL,
    after TEXT,
    PRIMARY KEY (run, path)
) STRICT, WITHOUT ROWID;
INSERT INTO proposed_files
    SELECT run, path, before, after FROM files WHERE run IN (SELECT id FROM runs WHERE is_dry_run);
DELETE FROM files WHERE run IN (SELECT id FROM runs WHERE is_dry_run);

-- The result that a run will have once its proposed changes are approved.
ALTER TABLE scripts ADD COLUMN held_result TEXT;

-- An undo has put the path back. Format 1 kept this only for the whole run.
ALTER TABLE files ADD COLUMN is_restored INTEGER NOT NULL DEFAULT 0;
UPDATE files SET is_restored = 1 WHERE run IN (SELECT id FROM runs WHERE undone != 'no');

-- The run that started this one, and the number of the call by which it did. The `files` of a run
-- include the changes of its descendants.
ALTER TABLE runs ADD COLUMN parent INTEGER REFERENCES runs ON DELETE CASCADE;
ALTER TABLE runs ADD COLUMN parent_call INTEGER;
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent NOT NULL;

-- The call costs money, so it is kept even when its run starts afresh.
ALTER TABLE calls ADD COLUMN asks_model INTEGER NOT NULL DEFAULT 0;

-- One row, with the start of the newest run that had effects and was forgotten.
CREATE TABLE newest_forgotten (started_at INTEGER NOT NULL) STRICT;
INSERT INTO newest_forgotten VALUES (0);

-- The state that an unfinished run's latest set of changes was to replace, if the run had changed
-- the path before. After a crash the path may still be in that state.
ALTER TABLE files ADD COLUMN previous TEXT;
