use sillage_source::Unlogged;

use super::{
    Schema,
    collations::Collations,
    statement::{Session, apply},
    tokens::{Dialect, Tokens},
};

const SCRIPT: [&str; 9] = [
    "CREATE TABLE p (id serial, `a b` enum('x', 'y') NOT NULL DEFAULT 'y' COMMENT 'it''s, (so')",
    "create table shop.c (id int, p bigint unsigned, primary key using btree (id desc), \
     constraint foreign key (p) references p (id) on delete cascade) engine = InnoDB /*!50100 PARTITION BY HASH (id) */",
    "ALTER TABLE p ADD (n decimal(5, 2) DEFAULT -1.5, t text), CHANGE id k bigint unsigned NOT NULL AFTER `a b`",
    "ALTER TABLE c RENAME TO d, ALGORITHM = INPLACE, LOCK = NONE # a note",
    "RENAME TABLE p TO x, d TO p",
    "CREATE UNIQUE INDEX i USING BTREE ON x (n, t(10))",
    "SET STATEMENT max_statement_time = 1 FOR TRUNCATE p",
    "ALTER DATABASE CHARACTER SET latin1",
    "CREATE TABLE e LIKE x",
];

fn schema() -> Schema {
    let mut schema = Schema::default();
    schema.set_database("shop", "utf8mb4_bin".into());
    schema
}

fn run(schema: &mut Schema, database: &str, text: &str) -> Vec<Unlogged> {
    let collations = &Collations::default();
    let session = Session {
        database,
        server_collation: "binary",
        collations,
        has_failed: false,
        is_private: false,
    };
    schema.take_changes();
    apply(schema, Tokens::new(text, Dialect::default()), &session);
    schema.changes.unlogged.iter().map(|own| own.1).collect()
}

#[test]
fn a_foreign_key_follows_its_tables_and_columns_through_renames() {
    let mut schema = schema();
    assert!(SCRIPT.iter().all(|text| run(&mut schema, "shop", text).is_empty()));
    let (parent, links) = (schema.get("shop", "x").unwrap(), schema.links());
    assert_eq!(Vec::from_iter(parent.columns.iter().map(|own| &*own.name)), ["a b", "k", "n", "t"]);
    assert_eq!(parent.columns[2].fill.as_ref().unwrap().text.as_deref(), Some("-1.5"));
    let [link] = &links[..] else { panic!("{links:?}") };
    assert_eq!((link.child, link.parent), (schema.get("shop", "p").unwrap().id, parent.id));
    assert_eq!([&link.referred, &parent.key], [&[1], &[1]]);
    assert_eq!(schema.get("shop", "p").unwrap().references[0].name, "p_ibfk_1");
}

#[test]
fn what_is_not_understood_or_not_logged_is_never_passed_over() {
    use Unlogged::*;
    let mut schema = schema();
    run(&mut schema, "shop", SCRIPT[0]);
    assert_eq!(
        run(&mut schema, "", "UPDATE LOW_PRIORITY shop . p SET id = 1"),
        [Missed, Suspected]
    );
    assert_eq!(run(&mut schema, "other", "SELECT `shop`.f(1)"), [Suspected]);
    assert_eq!(run(&mut schema, "other", "INSERT INTO p (shop) VALUES ('shop.p')"), []);
    assert_eq!(run(&mut schema, "shop", "ALTER TABLE p SHUFFLE COLUMNS"), [Rewritten]);
    assert!(!schema.get("shop", "p").unwrap().doubt.is_empty());
}

#[test]
fn a_statement_that_is_cut_or_mixed_leaves_a_schema_that_can_be_stored() {
    let mut random = fastrand::Rng::with_seed(1);
    let words =
        Vec::from_iter(SCRIPT.iter().flat_map(|text| text.split_inclusive([' ', '(', '\''])));
    for _ in 0..300 {
        let (mut schema, mut kept) = (schema(), std::collections::BTreeMap::new());
        for text in SCRIPT {
            let mut own = Vec::from_iter(text.split_inclusive([' ', '(', '\'']));
            let at = random.usize(..own.len());
            match random.u8(..5) {
                0 => own.truncate(at),
                1 => own[at] = words[random.usize(..words.len())],
                2 => own.insert(at, "é"),
                _ => {}
            }
            kept.extend(schema.changes.kept.clone());
            run(&mut schema, "shop", &own.concat());
        }
        kept.extend(schema.changes.kept.clone());
        kept.retain(|_, bytes| !bytes.is_empty());
        let recalled = Schema::recall(&kept, 0).unwrap();
        assert!(recalled.tables == schema.tables && recalled.databases == schema.databases);
    }
}
