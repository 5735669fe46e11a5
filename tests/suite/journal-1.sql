PRAGMA foreign_keys = OFF;
BEGIN TRANSACTION;
CREATE TABLE approvals (
    digest TEXT PRIMARY KEY,
    approved_by TEXT NOT NULL,
    question TEXT NOT NULL
) STRICT;
INSERT INTO "approvals" VALUES('cbefb8467bc50de5a42539824549acfd','someone on the command line','{"run_id":"01a2b125-82fc-77fa-a8bf-b28c7b84b7e7","tool":"pay","arguments":{"to":"[secret:PIN]","cents":500},"reason":"the user has a rule for pay when {\"cents\":{\"minimum\":100}}","digest":"cbefb8467bc50de5a42539824549acfd"}');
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
INSERT INTO "calls" VALUES(1,1,'pay','write',0,'succeeded',1798268355397838,1798268355404759,'someone on the command line','cbefb8467bc50de5a42539824549acfd','{"to":"plum-7731","cents":500}','{"to":"plum-7731","cents":500}',NULL);
INSERT INTO "calls" VALUES(1,2,'pay','write',0,'waiting',1798268355405613,NULL,NULL,NULL,'{"to":"b","cents":600}',NULL,NULL);
CREATE TABLE contents (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    hash TEXT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (run, hash)
) STRICT;
INSERT INTO "contents" VALUES(1,'87b86a9f9e06007dc88bef0b92d8f046',X'6F6C640A');
INSERT INTO "contents" VALUES(1,'79d1d8da0b625035cdbfc9d518410308',X'6E65770A');
CREATE TABLE files (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    path TEXT NOT NULL,
    before TEXT NOT NULL,
    after TEXT,
    conflict TEXT,
    is_mixed INTEGER NOT NULL,
    PRIMARY KEY (run, path)
) STRICT, WITHOUT ROWID;
INSERT INTO "files" VALUES(1,'a.txt','{"kind":"file","mode":420,"owner":[0,0],"chunks":["87b86a9f9e06007dc88bef0b92d8f046"]}','{"kind":"file","mode":420,"owner":[0,0],"chunks":["79d1d8da0b625035cdbfc9d518410308"]}',NULL,0);
CREATE TABLE questions (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    digest TEXT NOT NULL,
    answer TEXT,
    answered_by TEXT,
    question TEXT NOT NULL,
    PRIMARY KEY (run, digest)
) STRICT;
INSERT INTO "questions" VALUES(1,'cbefb8467bc50de5a42539824549acfd','always','someone on the command line','{"run_id":"01a2b125-82fc-77fa-a8bf-b28c7b84b7e7","tool":"pay","arguments":{"to":"[secret:PIN]","cents":500},"reason":"the user has a rule for pay when {\"cents\":{\"minimum\":100}}","digest":"cbefb8467bc50de5a42539824549acfd"}');
INSERT INTO "questions" VALUES(1,'b55318a8c05d216e38b3dec92266ee93',NULL,NULL,'{"run_id":"01a2b125-82fc-77fa-a8bf-b28c7b84b7e7","tool":"pay","arguments":{"to":"b","cents":600},"reason":"the user has a rule for pay when {\"cents\":{\"minimum\":100}}","digest":"b55318a8c05d216e38b3dec92266ee93"}');
CREATE TABLE replay (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    is_input INTEGER NOT NULL,
    bytes BLOB NOT NULL
) STRICT;
INSERT INTO "replay" VALUES(1,1,0,X'0748FC721FBBC172E00403000000000000000748FC721FBBC172E00402000000000000000400100000000000000466FD02A18ABBF41804CC6C73A18ABBF41804CC6C73A18ABBF41801749876A38ABBF4180799D44D377BC5936D0400000000000000000799D44D377BC5936D06D46AD1F504A843910501000000000000000748FC721FBBC172E004D1E698000000FE00040100000000000000040000000000000000046860A2A38ABBF418046860A2A38ABBF418046860A2A38ABBF4180669F1C7395CADB6D5');
INSERT INTO "replay" VALUES(2,1,0,X'05020000000000000006A066A0E6D7568253');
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
INSERT INTO "runs" VALUES(1,'01a2b125-82fc-77fa-a8bf-b28c7b84b7e7',1798268355324371,1798268355408879,'pending_approval',NULL,'wasi','/DESK/work',0,'no',1,'import os; from host_tools import pay',NULL);
CREATE TABLE scripts (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    script TEXT NOT NULL,
    start TEXT NOT NULL,
    result TEXT
) STRICT;
INSERT INTO "scripts" VALUES(1,'import os; from host_tools import pay
open(''a.txt'', ''w'').write(''new\n''); print(''paying''); pay(os.environ[''PIN''], 500); pay(''b'', 600)','{"name":null,"args":[],"has_input":false,"session":null,"backend":"wasi","workspace":"/DESK/work","is_dry_run":false,"no_undo":null,"is_replayable":true,"seed":[94,233,3,214,96,223,79,26,18,203,10,244,214,181,149,119,63,192,71,49,31,28,152,243,122,232,175,131,199,251,147,104],"request":{"timeout":null,"cpu_time":null,"memory":null,"disk":null,"max_processes":null,"max_tool_calls":null,"max_writes":null,"max_output":null,"tools":null,"write":null,"network":null,"dry_run":null},"grants":{"--allow-git-writes":"false","--allow-host":"{}","--dry-run":"false","--env":"{\"HOME#0cd2\", \"PIN#5cba\"}","--hide":"[]","--network":"false","--package":"{}","--protect":"[]","--write":"true","the backend":"wasi","the guest":"python-8565eac09773e46d9f82d484","the list of tools":"[mail, patch, pay, read_file, refund, search_files, write_file]","the workspace":"/DESK/work"},"options":{"flags":{"secret":["PIN"],"workspace":["/DESK/work"],"write":["true"]},"cwd":"/DESK"}}','{"status":"pending_approval","output":"paying\n","exit_code":75,"error":"The run has stopped before this call. pay needs approval, since the user has a rule for pay when {\"cents\":{\"minimum\":100}}:\n{\n  \"to\": \"b\",\n  \"cents\": 600\n}","hint":"Only the user can approve it, with `toolcell runs approve 01a2b125-82fc-77fa-a8bf-b28c7b84b7e7`, which goes on from here. Running the script again would repeat its earlier writes.","stderr":"","tool_calls_made":1,"duration_seconds":0.026821,"stdout_truncated":false,"stdout_bytes_captured":7,"stdout_bytes_total":7,"stdout_bytes_omitted":0,"run_id":"01a2b125-82fc-77fa-a8bf-b28c7b84b7e7","backend":"wasi","receipt":{"calls_failed":0,"calls_refused":0,"tool_bytes":30,"cpu_seconds":0.006926,"peak_memory_bytes":30146560,"files_changed":1,"secrets_masked":0,"enforcement":{"time":"enforced","cpu":"enforced","memory":"enforced","disk":"enforced","processes":"enforced","tool_calls":"enforced","writes":"enforced"}},"approval":{"run_id":"01a2b125-82fc-77fa-a8bf-b28c7b84b7e7","tool":"pay","arguments":{"to":"b","cents":600},"reason":"the user has a rule for pay when {\"cents\":{\"minimum\":100}}","digest":"b55318a8c05d216e38b3dec92266ee93"}}');
CREATE TABLE secrets (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (run, value)
) STRICT, WITHOUT ROWID;
INSERT INTO "secrets" VALUES(1,'PIN','plum-7731');
CREATE INDEX runs_without_effects ON runs (id) WHERE NOT has_effects;
CREATE INDEX runs_by_workspace ON runs (workspace, ended_at) WHERE has_effects;
CREATE INDEX replay_by_run ON replay (run);
COMMIT;
PRAGMA user_version = 1;
