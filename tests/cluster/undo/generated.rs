//! Generated transactions on tables that unique indexes and foreign keys tie together. Keys come from small sets, so
//! rows swap, move and cascade. A script restores the rows from before. After a later change it either does that and
//! keeps the change, or fails and changes nothing.

use super::*;
use crate::values::oracle::{Dice, seeds};

everywhere!(a_generated_commit_is_undone);

const TABLES: [&str; 5] = ["parents", "kids", "tags", "toys", "logs"];

const SETUP: &str = "
    CREATE TABLE parents (id int PRIMARY KEY, code varchar(10) NOT NULL UNIQUE, seat int UNIQUE, boss int, note int,
        FOREIGN KEY (boss) REFERENCES parents (id));
    CREATE TABLE kids (id int PRIMARY KEY, parent int NOT NULL, seat int NOT NULL UNIQUE, note int,
        FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE tags (code varchar(10), id int, note int, PRIMARY KEY (code, id),
        FOREIGN KEY (code) REFERENCES parents (code) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE toys (id int PRIMARY KEY, kid int, parent int NOT NULL, note int,
        FOREIGN KEY (kid) REFERENCES kids (id) ON DELETE SET NULL ON UPDATE SET NULL, FOREIGN KEY (parent) REFERENCES parents (id));
    CREATE TABLE logs (id int, note int)";

/// `#` is a small number, `?` one or NULL, and `@` a table. `&` parts statements that go together.
const STATEMENTS: &str = "
    INSERT INTO parents VALUES (#, 'c#', ?, ?, ?); INSERT INTO parents VALUES (#, 'c#', NULL, NULL, 0);
    INSERT INTO kids VALUES (#, #, #, ?); INSERT INTO kids VALUES (#, #, #, ?); INSERT INTO tags VALUES ('c#', #, ?);
    INSERT INTO tags VALUES ('c#', #, ?); INSERT INTO toys VALUES (#, ?, #, ?); INSERT INTO logs VALUES (#, NULL), (1, 1), (1, 1);
    DELETE FROM @ WHERE id = #; DELETE FROM @ WHERE id > # AND id < #; UPDATE @ SET id = # WHERE id = #;
    UPDATE @ SET id = # WHERE id = #; UPDATE @ SET note = ? WHERE id >= #; UPDATE parents SET code = 'c#' WHERE id = #;
    UPDATE parents SET boss = ? WHERE id = #; UPDATE parents SET seat = ? WHERE id = #; UPDATE kids SET parent = # WHERE id = #;
    UPDATE toys SET kid = ?, parent = # WHERE id = #; UPDATE kids SET seat = 7 - seat; DELETE FROM toys & UPDATE parents SET id = 7 - id;
    UPDATE parents SET code = 'x' WHERE code = 'c1' & UPDATE parents SET code = 'c1' WHERE code = 'c2' &
        UPDATE parents SET code = 'c2' WHERE code = 'x';
    UPDATE kids SET seat = seat + 10 & UPDATE kids SET seat = 17 - seat;
    UPDATE parents SET boss = NULL & UPDATE parents SET id = id + 10 & UPDATE parents SET id = 17 - id WHERE id > 10;
    DELETE FROM toys & UPDATE parents SET boss = NULL & DELETE FROM parents WHERE id > #";

/// Runs a transaction, in which a statement that fails is passed over. Gives those that ran.
async fn transact(rig: &Rig, dice: &mut Dice, count: usize) -> Vec<String> {
    let mut ran = Vec::new();
    rig.run("BEGIN").await;
    for _ in 0..count {
        let template = dice.pick(STATEMENTS);
        let statement = String::from_iter(template.chars().map(|c| match c {
            '#' => dice.pick("1; 2; 3; 4; 5; 6").into(),
            '?' => dice.pick("1; 2; 3; 4; 5; 6; NULL; NULL").into(),
            '@' => TABLES[dice.below(TABLES.len())].into(),
            '&' => ";".into(),
            other => other.to_string(),
        }));
        match rig.try_run(&format!("SAVEPOINT s; {statement}")).await {
            Ok(_) => ran.push(statement),
            Err(_) => drop(rig.run("ROLLBACK TO SAVEPOINT s").await),
        }
    }
    rig.run("COMMIT").await;
    ran
}

/// `rows` less `gone`, if it has them all.
fn without(rows: &[String], gone: &[String]) -> (Vec<String>, bool) {
    let mut rows = rows.to_vec();
    let found = gone
        .iter()
        .filter_map(|row| rows.iter().position(|own| own == row).map(|place| rows.remove(place)))
        .count();
    (rows, found == gone.len())
}

async fn a_generated_commit_is_undone(engine: Engine) {
    let identity = if matches!(engine, Engine::Postgres(_)) {
        "; ALTER TABLE logs REPLICA IDENTITY FULL"
    } else {
        ""
    };
    let mut rig = Rig::start(engine, &format!("{SETUP}{identity}"), &["--all"]).await;
    let (mut undone, mut failed) = (0, 0);
    for seed in seeds(60) {
        let (dice, before) = (&mut Dice::new(seed), rig.dump(&TABLES).await);
        let count = 1 + dice.below(24);
        let statements = transact(&rig, dice, count).await;
        let Some(lsn) = rig.last_commit().await else { continue };
        let (after, script) = (rig.dump(&TABLES).await, rig.script(lsn).await);
        let what = format!("seed {seed}: {statements:#?} on {before:#?}");
        let script = script.unwrap_or_else(|error| panic!("{error}\n{what}"));
        if seed % 3 == 0 {
            transact(&rig, dice, 3).await;
            rig.last_commit().await;
        }
        let later = rig.dump(&TABLES).await;
        let (ran, now) = (rig.apply(&script).await, rig.dump(&TABLES).await);
        let redo = rig.last_commit().await;
        if let Err(error) = ran {
            assert!(later != after && now == later, "{error}\n{what}\n{script}");
            failed += 1;
            continue;
        }
        let (mut due, is_untouched) = without(&later, &without(&after, &before).0);
        due.extend(without(&before, &after).0);
        due.sort();
        assert!(is_untouched, "{what}\n{script}");
        assert_eq!(now, due, "{what}\n{script}");
        if let Some(redo) = redo {
            rig.undo(redo).await;
            assert_eq!(rig.dump(&TABLES).await, later, "{what}\n{script}");
            undone += 1;
        }
    }
    assert!(undone > 2 * failed && failed > 0, "{undone} were undone, and {failed} failed");
}
