//! A table of awkward names, types, keys and values, which the sync has to create in each target.

use crate::source::generated::script::Dice;

const NAMES: &[&str] = &[
    "rowid",
    "oid",
    "select",
    "a`b",
    "a\"\"b",
    "größe",
    "it's",
    "a.b",
    "x?y :z",
    "%s",
    "back\\slash",
];

const TEXTS: &[&str] =
    &["''", "' '", "'NULL'", r"'\N'", "'007'", r#"E'a\\b''"\t\n😀 '"#, "'É'", "'é'"];

/// Each type with values that every target can hold.
const TYPES: &[(&str, &[&str])] = &[
    ("text", TEXTS),
    ("varchar(255)", TEXTS),
    ("char(5)", &["''", "'a'", "'é  x'"]),
    ("real", &["175.26562", "1e-38", "3.4e38", "0.1", "16777216"]),
    ("float8", &["1e308", "5e-324", "0.1", "9007199254740992"]),
    ("bigint", &["-9223372036854775808", "9223372036854775807", "0"]),
    (
        "numeric",
        &["1.10", "-0.000000000000000000000000000001", "12345678901234567890123456789012345"],
    ),
    ("numeric(70,35)", &["1", "-0.00000000000000000000000000000000001"]),
    ("money", &["'-1234.5'", "'0'"]),
    ("bool", &["true", "false"]),
    ("bytea", &["''", r"'\x00ff5c27'"]),
    ("date", &["'0001-01-01'", "'9999-12-31'"]),
    ("time", &["'00:00'", "'23:59:59.999999'"]),
    ("timetz", &["'10:00+05:30'"]),
    ("timestamp", &["'1969-12-31 23:59:59.000001'", "'9999-12-31 23:59:59.5'"]),
    ("timestamptz(3)", &["'2020-03-29 02:30:00.12+02'", "'1066-10-14 09:00Z'"]),
    ("interval", &["'1 mon -3 days 00:00:00.5'", "'24 hours'", "'1 day'"]),
    ("uuid", &["'0A0B0C0D-0000-4000-8000-000000000001'"]),
    ("json", &[r#"'{"b":1,  "a":2}'"#, "'null'"]),
    ("jsonb", &[r#"'{"é": [1.50, "\n"]}'"#, "'\"text\"'"]),
    ("int[]", &["'{}'", "'{{1,NULL},{3,4}}'", "'[0:1]={7,8}'"]),
    ("text[]", &[r#"ARRAY['NULL', NULL, 'a,"b']"#]),
    ("house.tide", &["'ebb'", "'it''s flood'"]),
    ("house.tide[]", &["'{ebb}'", "'{}'"]),
    ("bit(3)", &["'101'"]),
    ("varbit", &["''", "'0010'"]),
    ("point", &["'(0.1,-2)'"]),
    ("inet", &["'::1'", "'10.0.0.1/8'"]),
    ("int4range", &["'empty'", "'[1,5)'"]),
    ("tsvector", &["'a:1 b'"]),
];

struct Column {
    name: String,
    of: &'static str,
    values: &'static [&'static str],
}

impl Column {
    fn value(&self, dice: &mut Dice) -> String {
        let value = if dice.one_in(5) { "NULL" } else { dice.pick(self.values).unwrap() };
        format!("({value})::{}", self.of)
    }
}

pub struct Odd {
    /// The key's columns, each with its type and its value for the row number `x`.
    key: Vec<(String, &'static str, &'static str)>,
    columns: Vec<Column>,
    names: Vec<&'static str>,
    exists: bool,
}

impl Odd {
    pub fn new(dice: &mut Dice) -> Odd {
        let (count, of, value) = match dice.below(7) {
            0 | 1 => (0, "", ""),
            2 => (1, "int", "x"),
            3 => (1, "text", "repeat('é', x % 3 * 500) || x"),
            4 => (3, "text", "repeat(' ', x % 4 * 150) || x"),
            5 => (17, "bigint", "x"),
            _ => (2, "char(8)", "x"),
        };
        let key = (0..count).map(|at| (format!("k{at}"), of, value)).collect();
        let mut odd = Odd { key, columns: Vec::new(), names: NAMES.into(), exists: false };
        for _ in 0..3 + dice.below(8) {
            odd.add(dice);
        }
        for _ in 0..dice.pick([0, 0, 0, 0, 70, 250]).unwrap() {
            odd.columns.push(Column { name: dice.name("w"), of: "varchar(255)", values: TEXTS });
        }
        odd
    }

    fn add(&mut self, dice: &mut Dice) -> &Column {
        let name = match dice.pick(0..self.names.len()).filter(|_| dice.one_in(2)) {
            Some(at) => format!("\"{}\"", self.names.remove(at)),
            None => dice.name("c"),
        };
        let (of, values) = *dice.pick(TYPES).unwrap();
        self.columns.push(Column { name, of, values });
        self.columns.last().unwrap()
    }

    /// One transaction.
    pub fn change(&mut self, dice: &mut Dice) -> String {
        if !std::mem::replace(&mut self.exists, true) {
            return format!("{}; {}", self.create(), self.insert(dice));
        }
        let some = format!("ctid IN (SELECT ctid FROM house.odd OFFSET {} LIMIT 2)", dice.below(3));
        let at = dice.below(self.columns.len().min(12) as u32) as usize;
        match dice.below(14) {
            0..4 => self.insert(dice),
            4 | 5 => format!("DELETE FROM house.odd WHERE {some}"),
            6 => {
                let column = self.add(dice);
                let (name, of, value) = (&column.name, column.of, column.value(dice));
                format!("ALTER TABLE house.odd ADD {name} {of} DEFAULT {value}")
            }
            7 => {
                let Column { name, of, .. } = &mut self.columns[at];
                *of = "text";
                format!("ALTER TABLE house.odd ALTER {name} DROP DEFAULT, ALTER {name} TYPE text")
            }
            _ => {
                let column = &self.columns[at];
                format!(
                    "UPDATE house.odd SET {} = {} WHERE {some}",
                    column.name,
                    column.value(dice)
                )
            }
        }
    }

    fn create(&self) -> String {
        let key = self.key.iter().map(|(name, of, _)| format!("{name} {of}"));
        let columns = self.columns.iter().map(|own| format!("{} {}", own.name, own.of));
        let parts = Vec::from_iter(key.chain(columns)).join(", ");
        match &*Vec::from_iter(self.key.iter().map(|own| &*own.0)).join(", ") {
            "" => format!(
                "CREATE TABLE house.odd ({parts}); ALTER TABLE house.odd REPLICA IDENTITY FULL"
            ),
            key => format!("CREATE TABLE house.odd ({parts}, PRIMARY KEY ({key}))"),
        }
    }

    fn insert(&self, dice: &mut Dice) -> String {
        let key = self.key.iter().map(|own| own.2.to_owned());
        let values = Vec::from_iter(key.chain(self.columns.iter().map(|own| own.value(dice))));
        format!("INSERT INTO house.odd SELECT {} FROM fresh(2) x", values.join(", "))
    }
}
