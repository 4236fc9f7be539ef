-- Version 1 of the tool store.

CREATE TABLE packages (
    name TEXT PRIMARY KEY,
    spec TEXT NOT NULL,
    package TEXT NOT NULL,
    runtime TEXT NOT NULL,
    profile TEXT NOT NULL,
    state TEXT NOT NULL,
    -- The user who approved these digests.
    owner INTEGER,
    -- Grows with each change, so that a job can tell that its authority is the original one.
    epoch INTEGER NOT NULL
) STRICT;

-- The rows of `packages` that a later review has replaced, so that they can still be revoked.
CREATE TABLE replaced AS SELECT * FROM packages;

CREATE TABLE revoked (package TEXT PRIMARY KEY) STRICT;

CREATE TABLE jobs (
    id TEXT NOT NULL UNIQUE,
    -- The digest of all that makes two requests the same.
    request TEXT NOT NULL,
    owner INTEGER NOT NULL,
    project TEXT NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    package TEXT NOT NULL,
    runtime TEXT NOT NULL,
    profile TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    input TEXT NOT NULL,
    admitted_ms INTEGER NOT NULL,
    deadline_ms INTEGER NOT NULL,
    process TEXT,
    state TEXT NOT NULL,
    reason TEXT,
    output TEXT,
    stdout TEXT NOT NULL DEFAULT '',
    stderr TEXT NOT NULL DEFAULT '',
    recovered INTEGER NOT NULL DEFAULT 0,
    cleanup TEXT NOT NULL
) STRICT;

CREATE INDEX jobs_by_request ON jobs (request);
CREATE UNIQUE INDEX one_attempt ON jobs (request) WHERE state != 'blocked';

CREATE TRIGGER results_are_final BEFORE UPDATE OF state, reason, output ON jobs
WHEN OLD.state != 'running'
BEGIN SELECT RAISE(ABORT, 'a finished job cannot be changed'); END;

PRAGMA user_version = 1;
