-- Times are microseconds since 1970. Each doc is JSON that package conversation defines.

-- +goose Up
CREATE TABLE inputs (
    id   INTEGER PRIMARY KEY,
    key  TEXT NOT NULL UNIQUE,
    room TEXT NOT NULL,
    at   INTEGER NOT NULL,
    doc  BLOB -- NULL once handled
);
CREATE INDEX inputs_unhandled ON inputs (room) WHERE doc IS NOT NULL;

CREATE TABLE feed (
    room     TEXT NOT NULL,
    seq      INTEGER NOT NULL,
    at       INTEGER NOT NULL,
    topic    TEXT NOT NULL,
    flags    INTEGER NOT NULL,
    held_for TEXT NOT NULL,
    only_app TEXT NOT NULL,
    actor    TEXT NOT NULL,
    body     TEXT NOT NULL,
    doc      BLOB NOT NULL,
    PRIMARY KEY (room, seq)
);
CREATE INDEX feed_by_topic ON feed (room, topic, seq);

CREATE TABLE topics (
    room TEXT NOT NULL,
    id   TEXT NOT NULL,
    tag  TEXT NOT NULL,
    at   INTEGER NOT NULL,
    doc  BLOB NOT NULL,
    PRIMARY KEY (room, id)
);

CREATE TABLE anchors (
    room TEXT NOT NULL,
    id   TEXT NOT NULL,
    tag  TEXT NOT NULL,
    at   INTEGER NOT NULL,
    doc  BLOB NOT NULL,
    PRIMARY KEY (room, id)
);
CREATE INDEX anchors_by_tag ON anchors (tag) WHERE tag <> '';

CREATE TABLE routes (
    room TEXT NOT NULL,
    id   TEXT NOT NULL,
    tag  TEXT NOT NULL,
    at   INTEGER NOT NULL,
    doc  BLOB NOT NULL,
    PRIMARY KEY (room, id)
);

CREATE TABLE tasks (
    room TEXT NOT NULL,
    id   TEXT NOT NULL,
    tag  TEXT NOT NULL,
    at   INTEGER NOT NULL,
    doc  BLOB NOT NULL,
    PRIMARY KEY (room, id)
) WITHOUT ROWID;

CREATE TABLE states (
    room TEXT NOT NULL,
    id   TEXT NOT NULL,
    tag  TEXT NOT NULL,
    at   INTEGER NOT NULL,
    doc  BLOB NOT NULL,
    PRIMARY KEY (room, id)
);
CREATE INDEX states_by_tag ON states (tag) WHERE tag <> '';

CREATE TABLE lines (
    room TEXT NOT NULL,
    id   TEXT NOT NULL,
    tag  TEXT NOT NULL,
    at   INTEGER NOT NULL,
    doc  BLOB NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE cards (
    room TEXT NOT NULL,
    id   TEXT NOT NULL,
    tag  TEXT NOT NULL,
    at   INTEGER NOT NULL,
    doc  BLOB NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX cards_by_tag ON cards (tag) WHERE tag <> '';

CREATE TABLE facts (
    room TEXT NOT NULL,
    id   TEXT NOT NULL,
    tag  TEXT NOT NULL,
    at   INTEGER NOT NULL,
    doc  BLOB NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE settings (
    key     TEXT PRIMARY KEY,
    value   BLOB NOT NULL,
    expires INTEGER NOT NULL
);

CREATE TABLE holders (
    term    INTEGER PRIMARY KEY AUTOINCREMENT,
    process TEXT NOT NULL,
    policy  TEXT NOT NULL,
    client  TEXT NOT NULL,
    expires INTEGER NOT NULL
);

CREATE TABLE leases (
    shard INTEGER PRIMARY KEY,
    term  INTEGER NOT NULL REFERENCES holders ON DELETE CASCADE
);
