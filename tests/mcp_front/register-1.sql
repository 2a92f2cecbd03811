PRAGMA user_version = 1;
CREATE TABLE entries (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    key TEXT UNIQUE,
    digest TEXT NOT NULL,
    continues TEXT UNIQUE,
    begun INTEGER NOT NULL DEFAULT 0,
    stopped INTEGER NOT NULL DEFAULT 0
);
INSERT INTO entries VALUES
    (1, '20260101-000000-000001', 'hire', 'a hire',
     '87cbb5e5e81aac7e29ccb6131aed97e3e6f38f1e19187606bfc70b723e0c0505', NULL, 1, 1),
    (2, '20260101-000000-000002', 'flow', 'a run',
     'c264604c863edf50d4ff2673f803a04bbf77676bd33e8ee72efa48cf34bb2730', NULL, 1, 0);
