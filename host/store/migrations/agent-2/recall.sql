-- `words` holds stems, among which `deploy*` would miss "deployment", so prefixes are looked up here.
CREATE VIRTUAL TABLE spellings USING fts5 (
    text, content = '', detail = none, columnsize = 0, prefix = '2 3 4 5',
    tokenize = 'unicode61 remove_diacritics 2'
);
-- Thai, Chinese, Japanese and Korean would be joined to a Latin word beside them. SQL cannot replace
-- a range of characters, so a text is halved until each part has only those or none of them.
WITH RECURSIVE parts (id, start, text) AS (
    SELECT id, 0, concat_ws(' ', message ->> 'text', (
        SELECT group_concat(atom, ' ') FROM json_tree(message, '$.calls')
        WHERE key = 'tool' OR fullkey GLOB '*.arguments*'
    ))
    -- A search must not find earlier searches.
    FROM messages
    WHERE json_valid(message) AND message ->> 'tool' IS NOT 'session_search' AND NOT EXISTS (
        SELECT 1 FROM json_each(message, '$.calls') WHERE value ->> 'tool' = 'session_search'
    )
    UNION ALL
    SELECT id, start + half * (length(text) / 2),
        iif(half, substr(text, length(text) / 2 + 1), substr(text, 1, length(text) / 2))
    FROM parts, (SELECT 0 AS half UNION ALL SELECT 1)
    WHERE text GLOB '*[ก-๛ぁ-힣]*' AND text GLOB '*[^ก-๛ぁ-힣]*'
)
INSERT INTO spellings (rowid, text)
SELECT id, group_concat(iif(text GLOB '*[ก-๛ぁ-힣]*', ' ', text), '' ORDER BY start) FROM parts
WHERE NOT (text GLOB '*[ก-๛ぁ-힣]*' AND text GLOB '*[^ก-๛ぁ-힣]*') GROUP BY id;

CREATE TABLE embedding_models (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    -- The vector of a fixed sentence, which shows when another model answers under the same name.
    fingerprint BLOB NOT NULL,
    -- The id of the last message that has been looked at.
    last_message INTEGER NOT NULL
) STRICT;

CREATE TABLE passages (
    id INTEGER PRIMARY KEY,
    model INTEGER NOT NULL REFERENCES embedding_models,
    message INTEGER NOT NULL REFERENCES messages,
    -- The byte of the message's masked text at which the passage starts.
    start INTEGER NOT NULL,
    -- The vector's length as a little-endian f32, and then a signed byte for each dimension.
    vector BLOB NOT NULL
) STRICT;
