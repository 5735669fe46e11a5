-- Triggers keep the two tables below, so that statistics never have to read the events.

-- Each task of the user's own conversations has a row.
CREATE TABLE task_totals (
    node TEXT PRIMARY KEY,
    conversation TEXT NOT NULL,
    at INTEGER NOT NULL,
    -- This is null until the task is done.
    ending TEXT,
    -- The time of work, without the waits between a stop and going on.
    micros INTEGER NOT NULL DEFAULT 0,
    working_since INTEGER
) STRICT, WITHOUT ROWID;

-- The requests to one model, or the calls, at one stage of a task or run and of all its children.
CREATE TABLE stage_totals (
    root TEXT NOT NULL,
    stage TEXT NOT NULL,
    -- This is empty in the row that counts calls.
    model TEXT NOT NULL,
    at INTEGER NOT NULL,
    count INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    seconds REAL NOT NULL,
    -- Tokens are real numbers, since a provider's absurd count must not make a sum overflow.
    input REAL NOT NULL DEFAULT 0,
    cache_read REAL NOT NULL DEFAULT 0,
    cache_write REAL NOT NULL DEFAULT 0,
    output REAL NOT NULL DEFAULT 0,
    is_estimate INTEGER NOT NULL DEFAULT 0,
    cost REAL NOT NULL DEFAULT 0,
    lacks_price INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (root, stage, model)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER count_task AFTER INSERT ON inbox BEGIN
    INSERT INTO task_totals (node, conversation, at)
    SELECT new.node, id, new.at FROM conversations WHERE id = new.conversation AND kind = 'user'
    ON CONFLICT DO NOTHING;
END;

CREATE TRIGGER count_ending AFTER INSERT ON outbox BEGIN
    UPDATE task_totals SET ending = new.outcome ->> 'ending'
    WHERE node = (SELECT node FROM inbox WHERE id = new.task AND state = 'done');
END;

-- Work that has no end was killed, and counts up to its last event.
CREATE TRIGGER count_start AFTER INSERT ON events WHEN new.type = 'TaskStarted' BEGIN
    UPDATE task_totals SET working_since = new.at, micros = micros + iif(working_since IS NULL, 0, (
        SELECT coalesce(max(0, max(at) - working_since), 0) FROM events
        WHERE node >= new.node AND node < new.node || '/' AND id < new.id
    )) WHERE node = new.node;
END;

CREATE TRIGGER count_end AFTER INSERT ON events WHEN new.type = 'TaskCompleted' BEGIN
    UPDATE task_totals SET working_since = NULL, micros = micros + max(0, new.at - working_since)
    WHERE node = new.node AND working_since NOT NULL;
END;

CREATE TRIGGER count_request AFTER INSERT ON events WHEN new.type = 'ModelGenerated' BEGIN
    INSERT INTO stage_totals
    SELECT substr(new.node, 1, instr(new.node || '.', '.') - 1), request ->> 'stage',
        request ->> 'model', new.at, 1, request ->> 'error' NOT NULL, request ->> 'seconds',
        usage ->> 'input_tokens', usage ->> 'cache_read_tokens', usage ->> 'cache_write_tokens',
        usage ->> 'output_tokens', usage ->> 'is_estimate', coalesce(request ->> 'cost', 0),
        request ->> 'cost' IS NULL AND (usage ->> 'input_tokens' OR usage ->> 'output_tokens')
    FROM (SELECT new.event -> 'metadata' AS request, new.event -> '$.metadata.usage' AS usage)
    WHERE true
    ON CONFLICT DO UPDATE SET
        count = count + 1, failed = failed + excluded.failed, seconds = seconds + excluded.seconds,
        input = input + excluded.input, cache_read = cache_read + excluded.cache_read,
        cache_write = cache_write + excluded.cache_write, output = output + excluded.output,
        is_estimate = is_estimate OR excluded.is_estimate, cost = cost + excluded.cost,
        lacks_price = lacks_price OR excluded.lacks_price;
END;

-- The direct calls of one run all report the run's time. The id of the first one ends in `_1`, and
-- that of a script in `_0`.
CREATE TRIGGER count_call AFTER INSERT ON events WHEN new.type = 'ToolFinished' BEGIN
    INSERT INTO stage_totals (root, stage, model, at, count, failed, seconds) VALUES (
        substr(new.node, 1, instr(new.node || '.', '.') - 1),
        coalesce((SELECT kind FROM conversations WHERE id = new.conversation AND kind != 'user'), 'answer'),
        '', new.at, 1, new.event ->> '$.metadata.has_failed',
        iif(new.node GLOB '*_[01]' OR new.event ->> '$.metadata.run_id' IS NULL,
            new.event ->> '$.metadata.seconds', 0)
    )
    ON CONFLICT DO UPDATE SET
        count = count + 1, failed = failed + excluded.failed, seconds = seconds + excluded.seconds;
END;
