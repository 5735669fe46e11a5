-- Who proposed the edits, and in which task and run. In version 1 only the agent could propose.
ALTER TABLE proposals ADD COLUMN origin TEXT NOT NULL DEFAULT '{"author":"agent"}';
-- The result of the last run of the skill's tests against the proposed files.
ALTER TABLE proposals ADD COLUMN tests TEXT;
-- When the proposal last changed its state. A skill's versions are in this order.
ALTER TABLE proposals ADD COLUMN decided_at INTEGER;

-- A task has one row for each skill that it has read or imported.
CREATE TABLE skill_uses (
    task INTEGER NOT NULL REFERENCES inbox,
    skill TEXT NOT NULL,
    -- The last run of the task that used the skill.
    run TEXT NOT NULL,
    -- This stays NULL if the way that the task ended says nothing about the skill.
    has_succeeded INTEGER,
    PRIMARY KEY (task, skill)
) STRICT, WITHOUT ROWID;
CREATE INDEX skill_uses_by_skill ON skill_uses (skill, has_succeeded);
