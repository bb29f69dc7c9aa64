-- Format 2. docs/internals/record.md describes it. Format 1 has the same tables; record/legacy reads its rows.
BEGIN IMMEDIATE;

CREATE TABLE IF NOT EXISTS runs (
    id      TEXT PRIMARY KEY,
    started TEXT NOT NULL,
    ended   TEXT,
    mode    TEXT NOT NULL,
    status  TEXT NOT NULL,
    target  TEXT NOT NULL,
    summary TEXT
);

CREATE TABLE IF NOT EXISTS events (
    id     INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs,
    time   TEXT NOT NULL,
    actor  TEXT NOT NULL,
    kind   TEXT NOT NULL,
    text   TEXT NOT NULL,
    data   TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS events_by_run ON events (run_id, id);

CREATE TABLE IF NOT EXISTS changes (
    run_id  TEXT NOT NULL REFERENCES runs,
    number  INTEGER NOT NULL,
    state   TEXT NOT NULL,
    data    TEXT NOT NULL,
    PRIMARY KEY (run_id, number)
);

PRAGMA user_version = 2;
COMMIT;
