-- Times are microseconds since 1970. Each doc is JSON that package conversation defines.

-- +goose Up
CREATE TABLE inputs (
    id   bigint GENERATED ALWAYS AS IDENTITY,
    key  text COLLATE "C" PRIMARY KEY,
    room text COLLATE "C" NOT NULL,
    at   bigint NOT NULL,
    doc  bytea -- NULL once handled
);
CREATE INDEX inputs_unhandled ON inputs (room) WHERE doc IS NOT NULL;

CREATE TABLE feed (
    room     text COLLATE "C" NOT NULL,
    seq      bigint NOT NULL,
    at       bigint NOT NULL,
    topic    text COLLATE "C" NOT NULL,
    flags    bigint NOT NULL,
    held_for text COLLATE "C" NOT NULL,
    only_app text COLLATE "C" NOT NULL,
    actor    text COLLATE "C" NOT NULL,
    body     text NOT NULL,
    doc      bytea NOT NULL,
    PRIMARY KEY (room, seq)
);
CREATE INDEX feed_by_topic ON feed (room, topic, seq);

CREATE TABLE topics (
    room text COLLATE "C" NOT NULL,
    id   text COLLATE "C" NOT NULL,
    tag  text COLLATE "C" NOT NULL,
    at   bigint NOT NULL,
    doc  bytea NOT NULL,
    PRIMARY KEY (room, id)
);

CREATE TABLE anchors (
    room text COLLATE "C" NOT NULL,
    id   text COLLATE "C" NOT NULL,
    tag  text COLLATE "C" NOT NULL,
    at   bigint NOT NULL,
    doc  bytea NOT NULL,
    PRIMARY KEY (room, id)
);
CREATE INDEX anchors_by_tag ON anchors (tag) WHERE tag <> '';

CREATE TABLE routes (
    room text COLLATE "C" NOT NULL,
    id   text COLLATE "C" NOT NULL,
    tag  text COLLATE "C" NOT NULL,
    at   bigint NOT NULL,
    doc  bytea NOT NULL,
    PRIMARY KEY (room, id)
);

CREATE TABLE tasks (
    room text COLLATE "C" NOT NULL,
    id   text COLLATE "C" NOT NULL,
    tag  text COLLATE "C" NOT NULL,
    at   bigint NOT NULL,
    doc  bytea NOT NULL,
    PRIMARY KEY (room, id)
);

CREATE TABLE states (
    room text COLLATE "C" NOT NULL,
    id   text COLLATE "C" NOT NULL,
    tag  text COLLATE "C" NOT NULL,
    at   bigint NOT NULL,
    doc  bytea NOT NULL,
    PRIMARY KEY (room, id)
);
CREATE INDEX states_by_tag ON states (tag) WHERE tag <> '';

CREATE TABLE lines (
    room text COLLATE "C" NOT NULL,
    id   text COLLATE "C" NOT NULL,
    tag  text COLLATE "C" NOT NULL,
    at   bigint NOT NULL,
    doc  bytea NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE cards (
    room text COLLATE "C" NOT NULL,
    id   text COLLATE "C" NOT NULL,
    tag  text COLLATE "C" NOT NULL,
    at   bigint NOT NULL,
    doc  bytea NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX cards_by_tag ON cards (tag) WHERE tag <> '';

CREATE TABLE facts (
    room text COLLATE "C" NOT NULL,
    id   text COLLATE "C" NOT NULL,
    tag  text COLLATE "C" NOT NULL,
    at   bigint NOT NULL,
    doc  bytea NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE settings (
    key     text COLLATE "C" PRIMARY KEY,
    value   bytea NOT NULL,
    expires bigint NOT NULL
);

CREATE TABLE holders (
    term    bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    process text COLLATE "C" NOT NULL,
    policy  text COLLATE "C" NOT NULL,
    client  text COLLATE "C" NOT NULL,
    expires bigint NOT NULL
);

CREATE TABLE leases (
    shard bigint PRIMARY KEY,
    term  bigint NOT NULL REFERENCES holders ON DELETE CASCADE
);

-- These rows live for milliseconds, so dead ones must go by count rather than by share.
ALTER TABLE inputs SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
ALTER TABLE tasks SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);

CREATE FUNCTION micros() RETURNS bigint LANGUAGE sql VOLATILE
    AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint';

-- The lock makes ending a term wait for a commit that has passed this check.
-- +goose StatementBegin
CREATE FUNCTION require_term(held bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM holders WHERE term = held AND expires > micros() FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'term % has ended', held USING ERRCODE = 'RG001';
    END IF;
END
$$;
-- +goose StatementEnd
