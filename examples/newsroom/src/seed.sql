CREATE TABLE articles (
    id        INTEGER PRIMARY KEY,
    author    INTEGER NOT NULL,
    section   TEXT    NOT NULL,
    likes     INTEGER NOT NULL,
    published INTEGER NOT NULL DEFAULT TRUE,
    title     TEXT    NOT NULL
);
CREATE INDEX articles_by_section ON articles (section, id);
CREATE INDEX articles_by_author ON articles (author);

-- 20,000 articles by 100 authors.
WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 20000)
INSERT INTO articles (id, author, section, likes, title)
SELECT id, id % 100, CASE id % 3 WHEN 0 THEN 'world' WHEN 1 THEN 'science' ELSE 'sport' END,
       id * 7919 % 10007, 'Article ' || id
FROM ids;
