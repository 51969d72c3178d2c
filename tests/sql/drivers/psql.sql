-- Both formats of COPY, and errors inside a transaction. `drivers.rs` has the expected output.

CREATE TABLE notes (id int PRIMARY KEY, body text, fee numeric(5,2));
COPY notes FROM STDIN;
1	tab\there	1.5
2	\N	\N
\.
COPY notes (body, id, fee) FROM STDIN WITH (FORMAT csv, HEADER);
body,id,fee
"a, ""b""",3,0.25
\.
SELECT * FROM notes ORDER BY id;

\set ON_ERROR_STOP off
BEGIN;
INSERT INTO notes (id) VALUES (4);
INSERT INTO notes (id) VALUES (1);
\echo :SQLSTATE
SELECT 1;
\echo :SQLSTATE
ROLLBACK;
SELECT count(*) FROM notes;
