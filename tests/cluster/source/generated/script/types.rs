//! The types of columns. Each makes a value of any integer expression, so a script can write rows
//! without knowing those that exist.

use Type::*;

/// What the expressions and the statements of a script rely on.
pub const PRELUDE: &str = "\
CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
CREATE DOMAIN feeling AS mood;
CREATE DOMAIN amount AS numeric(10,2);
CREATE TYPE pair AS (a int, b int);
CREATE SEQUENCE numbers START 10000;
CREATE FUNCTION fresh() RETURNS int LANGUAGE sql AS $$ SELECT nextval('numbers')::int $$;
CREATE FUNCTION fresh(count int) RETURNS SETOF int LANGUAGE sql
    AS $$ SELECT fresh() FROM generate_series(1, count) $$;
CREATE FUNCTION noise(x int) RETURNS text LANGUAGE sql IMMUTABLE
    AS $$ SELECT string_agg(md5(x || '/' || n), '') FROM generate_series(1, 80) n $$;
CREATE PROCEDURE drop_key(t regclass) LANGUAGE plpgsql AS $$ BEGIN
    -- PostgreSQL would look for a former partition's key in its heirs too.
    UPDATE pg_constraint SET connoinherit = true FROM pg_class c
        WHERE conrelid = t AND contype = 'p' AND c.oid = t AND relkind = 'r' AND NOT connoinherit;
    EXECUTE format('ALTER TABLE %s DROP CONSTRAINT %I', t,
        (SELECT conname FROM pg_constraint WHERE conrelid = t AND contype = 'p'));
END $$";

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Small,
    Int,
    Big,
    Decimal,
    FineDecimal,
    Float,
    Bool,
    Text,
    Collated,
    Varchar,
    Short,
    Toasted,
    Bytes,
    Date,
    Instant,
    Uuid,
    Json,
    Ints,
    Cidr,
    Inet,
    Mood,
    Moods,
    Feeling,
    Pair,
    Amount,
}

/// Those that are likelier to go wrong come twice.
pub const ALL: &[Type] = &[
    Small,
    Int,
    Int,
    Big,
    Decimal,
    FineDecimal,
    Float,
    Bool,
    Text,
    Collated,
    Varchar,
    Short,
    Toasted,
    Toasted,
    Bytes,
    Date,
    Instant,
    Uuid,
    Json,
    Ints,
    Cidr,
    Inet,
    Mood,
    Mood,
    Moods,
    Feeling,
    Pair,
    Pair,
    Amount,
];

/// Those that make different values of different integers.
pub const UNIQUE: &[Type] = &[Int, Int, Big, Decimal, Text, Collated, Collated, Varchar, Uuid];

impl Type {
    pub fn sql(self) -> &'static str {
        match self {
            Small => "smallint",
            Int => "int",
            Big => "bigint",
            Decimal => "numeric(12,2)",
            FineDecimal => "numeric(14,4)",
            Float => "float8",
            Bool => "bool",
            Text | Toasted => "text",
            Collated => "text COLLATE \"und-x-icu\"",
            Varchar => "varchar(60)",
            Short => "varchar(3)",
            Bytes => "bytea",
            Date => "date",
            Instant => "timestamptz",
            Uuid => "uuid",
            Json => "jsonb",
            Ints => "int[]",
            Cidr => "cidr",
            Inet => "inet",
            Mood => "mood",
            Moods => "mood[]",
            Feeling => "feeling",
            Pair => "pair",
            Amount => "amount",
        }
    }

    /// It names no label of `mood`, and suits any fields of `pair`, as those change.
    pub fn value(self, x: &str) -> String {
        match self {
            Small => format!("{x} % 100"),
            Int | Big => x.into(),
            Decimal | Amount => format!("{x} + 0.25"),
            FineDecimal => format!("{x} + 0.1275"),
            Float => format!("{x} / 4.0"),
            Bool => format!("{x} % 2 = 0"),
            // In both cases, so that a collation has an order of its own.
            Text | Collated | Varchar => format!("chr(65 + {x} % 3 + {x} % 2 * 32) || {x}"),
            Short => format!("right({x}::text, 3)"),
            Toasted => format!("noise({x})"),
            Bytes => format!("int4send({x})"),
            Date => format!("date '1990-01-01' + {x}"),
            Instant => format!("to_timestamp({x} * 1000.5)"),
            Uuid => format!("md5({x}::text)::uuid"),
            Json => format!("jsonb_build_object('n', {x})"),
            Ints => format!("ARRAY[{x}, NULL]"),
            Cidr | Inet => format!("(inet '10.0.0.0' + {x})::cidr"),
            Mood | Feeling => format!("(enum_range(NULL::mood))[1 + {x} % 3]"),
            Moods => format!("(enum_range(NULL::mood))[:1 + {x} % 3]"),
            Pair => format!(
                "jsonb_populate_record(NULL::pair, jsonb_build_object('a', {x}, 'b', 2, 'c', 3))"
            ),
        }
    }

    /// What it becomes with no USING. Values that differ stay different.
    pub fn casts(self) -> &'static [Type] {
        match self {
            Small => &[Int, Big],
            Int => &[Big, Decimal, Text],
            Big => &[Int, Decimal],
            Decimal => &[FineDecimal, Amount],
            FineDecimal | Amount => &[Decimal],
            Text => &[Varchar, Collated],
            Collated | Varchar | Uuid | Mood => &[Text],
            Short => &[Varchar, Text],
            Date => &[Instant],
            Instant => &[Date],
            Cidr => &[Inet],
            Feeling => &[Mood],
            _ => &[],
        }
    }
}
