//! Tests of how many rows a query reads from its host, which only a mock host can see, and of
//! malformed input. Query results are tested on real nodes, against PostgreSQL's.

use std::{cell::Cell, ops::RangeBounds, sync::Arc};

use sillage_proto::v1::{Column, ColumnType, TypeKind};

use crate::{syntax::*, *};

const ROWS: i64 = 1000;

/// Every name is a table of `id`, which is its key, `tens`, which has an index, and `plain`.
#[derive(Default)]
struct Counting(Cell<usize>);

impl Host for Counting {
    fn resolve(&self, _: &Name, _: Option<Owner>, _: Option<When>) -> Result<FromItem> {
        let column = |name| Column::new(name, TypeKind::Int32).required();
        let key = |place| Key { columns: vec![place], unique: place == 0, skips_nulls: false };
        let (columns, keys) = (["id", "tens", "plain"].map(column).into(), vec![key(0), key(1)]);
        let relation = Relation { columns, keys, parameters: None, handle: Arc::new(()) };
        Ok(FromItem::Relation(Arc::new(relation)))
    }

    fn function(&self, _: &Name, _: Option<Owner>) -> Result<Option<Function>> {
        Ok(None)
    }

    fn variable(&self, _: &str) -> Option<(Datum, ColumnType)> {
        None
    }

    fn scan(&self, scan: &Scan<'_>, sink: &mut Sink<'_>) -> Result<Flow> {
        for row in (0..ROWS).map(|id| [id, id / 10, id].map(Datum::Int)) {
            let is_wanted = |seek: &Seek<'_>| match seek.equal {
                [value] => row[seek.key] == *value,
                _ => (seek.low, seek.high).contains(&row[seek.key]),
            };
            if scan.seek.as_ref().is_none_or(is_wanted) {
                self.0.set(self.0.get() + 1);
                if sink(row.into())?.is_break() {
                    return Ok(Flow::Break(()));
                }
            }
        }
        Ok(Flow::Continue(()))
    }

    fn call(&self, _: &Handle, _: &[Datum]) -> Result<Datum> {
        unreachable!("it has no functions")
    }

    fn now(&self) -> i64 {
        0
    }

    fn random(&self) -> u128 {
        0
    }

    fn tick(&self) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_query_reads_no_more_rows_than_it_needs() {
    for (sql, gives, reads) in [
        ("SELECT * FROM t WHERE id = 7", 1, 1),
        ("SELECT * FROM t WHERE 990 < id", 9, 9),
        ("SELECT * FROM t WHERE id BETWEEN 5 AND 8 AND plain <> 6", 3, 4),
        ("SELECT * FROM t WHERE id IN (3, 1, 3, NULL)", 2, 2),
        ("SELECT * FROM t WHERE tens = 4", 10, 10),
        ("SELECT * FROM t WHERE tens = 4 AND id = 41", 1, 1),
        ("SELECT * FROM t WHERE id IN (SELECT plain FROM u WHERE tens = 2)", 10, 20),
        ("SELECT * FROM t ORDER BY id LIMIT 3", 3, 3),
        ("SELECT TOP 3 * FROM t WHERE plain > 1", 3, 5),
        ("SELECT 1 WHERE EXISTS (SELECT 1 FROM t)", 1, 1),
        ("SELECT * FROM t JOIN u ON t.id = u.plain WHERE u.id = 5", 1, 2),
        ("SELECT * FROM t LEFT JOIN u ON u.id = t.plain + 999 WHERE t.id < 2", 2, 3),
        // With no key to seek by, each side is still read only once.
        ("SELECT * FROM t JOIN u ON t.plain = u.plain", 1000, 2000),
        ("SELECT * FROM t WHERE EXISTS (SELECT 1 FROM u WHERE u.plain = t.plain + 1)", 999, 2000),
    ] {
        let (host, mut given) = (Counting::default(), 0);
        let plan = Binder::new(&host).query(&Script::parse_query(sql).unwrap()).unwrap();
        let mut count = |_| {
            given += 1;
            Ok(Flow::Continue(()))
        };
        Executor::new(&host).rows(&plan, &mut count).unwrap();
        assert_eq!((given, host.0.get()), (gives, reads), "{sql}");
    }
}

#[test]
fn no_part_of_a_script_makes_the_parser_or_the_binder_panic() {
    let script = "DECLARE @a int = 1; /* é */ IF @a<@a BEGIN SELECT N'x''y', E'\\'', $q$;$q$, [a]]b] FROM t END\nGO\n\
                  CREATE TABLE s.t (id int IDENTITY(1, 1) PRIMARY KEY, v varchar(3) DEFAULT 'a' CHECK (v > ''));\
                  WITH c (n) AS (VALUES (1)) SELECT (n, n) < (1, 2), count(*), max(-n) FROM c, t GROUP BY 1 ORDER BY 2";
    assert_eq!(Script::parse_all(script).map(|statements| statements.len()), Ok(4));
    let places = Vec::from_iter(script.char_indices().map(|(place, _)| place));
    for (n, &from) in places.iter().enumerate() {
        for &to in places[n..].iter().take(12).chain([&script.len()]) {
            let cut = [&script[..from], &script[to..]].concat();
            for statement in Script::parse_all(&cut).into_iter().flatten() {
                if let Kind::Query(query) = statement.kind {
                    let _ = Binder::new(&Counting::default()).query(&query);
                }
            }
        }
    }
}
