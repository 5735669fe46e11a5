-- The tokens of a server's tenants. A row is never deleted, so that the log's ids keep their meaning.
CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    tenant TEXT NOT NULL,
    role TEXT NOT NULL,
    name TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    revoked_at INTEGER
);

CREATE TABLE audit_entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    kind TEXT NOT NULL,
    who TEXT,
    token TEXT,
    via TEXT,
    action TEXT NOT NULL,
    object TEXT,
    outcome TEXT,
    detail TEXT NOT NULL
);
CREATE INDEX audit_by_tenant ON audit_entries (tenant, id);
CREATE INDEX audit_by_kind ON audit_entries (tenant, kind, id);
