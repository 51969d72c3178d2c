-- The tables that the tools look at, here and in PostgreSQL.
CREATE SCHEMA shop;
CREATE TABLE shop.customers (
    id bigint GENERATED ALWAYS AS IDENTITY,
    name varchar(50) NOT NULL,
    code char(3),
    joined date,
    CONSTRAINT customers_pkey PRIMARY KEY (id),
    CONSTRAINT customers_name_key UNIQUE (name)
);
CREATE TABLE shop.orders (
    customer bigint NOT NULL,
    line int NOT NULL,
    total numeric(10, 2),
    amount smallint DEFAULT 1,
    weight double precision,
    ratio real,
    gift boolean NOT NULL DEFAULT false,
    note text,
    placed timestamp(3),
    shipped timestamptz,
    due time,
    token uuid,
    extra jsonb,
    raw bytea,
    CONSTRAINT orders_pkey PRIMARY KEY (customer, line),
    CONSTRAINT orders_customer_fkey FOREIGN KEY (customer) REFERENCES shop.customers (id) ON DELETE CASCADE,
    CONSTRAINT orders_line_check CHECK (line > 0)
);
CREATE INDEX orders_placed ON shop.orders (placed, total);
CREATE TABLE shop."Odd Name" ("select" int, "it's" text);
CREATE VIEW shop.totals AS SELECT customer, total FROM shop.orders;
INSERT INTO shop.customers (name, code, joined) VALUES ('Ada', 'UK', '2026-01-05'), ('Björn', NULL, NULL);
INSERT INTO shop.orders VALUES
    (1, 1, 19.90, 2, 0.1, 0.5, true, E'tab\there, "quoted"\n\\', '2026-01-05 10:00:00.123', '2026-01-05 10:00:00+02',
     '14:30:00', '79b65321-39ca-4115-9cba-8fe0903e12e6', '{"a": [1, 2]}', '\x00ff'),
    (2, 1, NULL, NULL, NULL, NULL, false, '', NULL, NULL, NULL, NULL, NULL, NULL);
