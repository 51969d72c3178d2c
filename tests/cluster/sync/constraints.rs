//! Targets whose tables were there first, with constraints and triggers of their own.

use super::{
    Flavor::{PlainPostgres, Sillage, Sqlite},
    *,
};

pub async fn unique_values_swap_and_keys_shift(pair: Pair) {
    let create = "CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE); \
                  CREATE TABLE noted (id int PRIMARY KEY, v int UNIQUE)";
    pair.ours.run(create).await;
    pair.theirs.run(create).await;
    pair.theirs.run("ALTER TABLE noted ADD note int").await;
    pair.ours
        .run("INSERT INTO t VALUES (1, 10), (2, 20), (3, 30); INSERT INTO noted SELECT * FROM t")
        .await;
    pair.add(all()).await;
    pair.theirs.run("UPDATE noted SET note = id").await;
    let swap = |table| {
        format!(
            "UPDATE {table} SET v = 0 WHERE id = 1; UPDATE {table} SET v = 10 WHERE id = 2; \
             UPDATE {table} SET v = 20 WHERE id = 1"
        )
    };
    let again = "DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (4, 31)";
    pair.at_once(&[&swap("t"), &swap("noted"), "UPDATE t SET id = id + 1", again]).await;
    pair.assert_rows(ALL_OF_T, &["2,20", "3,10", "4,31"]).await;
    pair.assert_rows("SELECT v, note FROM noted ORDER BY id", &["20,1", "10,2", "30,3"]).await;
    pair.ours.run("UPDATE t SET v = 30 - v WHERE id < 4").await;
    pair.assert_rows(ALL_OF_T, &["2,10", "3,20", "4,31"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn values_that_are_referred_to_pass_between_rows_or_the_remedy_works() {
    let rig = Rig::start(PlainPostgres, 1).await;
    let pair = rig.pair("shop").await;
    let tables = |reference: &str| {
        format!(
            "CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL UNIQUE); \
             CREATE TABLE child (id int PRIMARY KEY, v int {reference})"
        )
    };
    pair.ours.run(&tables("")).await;
    pair.theirs.run(&tables("REFERENCES t (v)")).await;
    pair.ours.run("INSERT INTO t VALUES (1, 10), (2, 20), (3, 30), (5, 50)").await;
    pair.ours.run("INSERT INTO child SELECT * FROM t").await;
    pair.add(all()).await;
    let recopy_after = async |changes| {
        pair.control(JobAction::Pause).await;
        pair.ours.run(changes).await;
        pair.control(JobAction::Recopy).await;
    };
    let swap = "UPDATE t SET v = 30 - v WHERE id < 3";
    pair.control(JobAction::Pause).await;
    pair.ours.run("DELETE FROM child WHERE id = 5; DELETE FROM t WHERE id = 5").await;
    pair.ours.run("UPDATE t SET id = 4 WHERE id = 3").await;
    recopy_after(swap).await;
    pair.assert_rows(ALL_OF_T, &["1,20", "2,10", "4,30"]).await;

    // A delete would take these rows with it.
    let own =
        "CREATE TABLE own (id int REFERENCES t ON DELETE CASCADE); INSERT INTO own VALUES (1)";
    pair.theirs.run(own).await;
    recopy_after(swap).await;
    let grant = "GRANT SET ON PARAMETER session_replication_role";
    assert_says(&pair.failure(JobState::Stopped).await, &[grant]);
    rig.postgres().connect().await.batch_execute(&format!("{grant} TO plain")).await.unwrap();
    pair.control(JobAction::Resume).await;
    pair.assert_rows(ALL_OF_T, &["1,10", "2,20", "4,30"]).await;
    assert_eq!(pair.theirs.rows("SELECT * FROM own").await, ["1"]);
}

pub async fn foreign_keys_hold_and_children_survive(pair: Pair) {
    // Ours have no foreign keys, as a mirror has none. Children sort before their parents.
    pair.ours
        .run(
            "CREATE TABLE a (id int PRIMARY KEY, parent int); \
        CREATE TABLE z (id int PRIMARY KEY, name varchar(300), boss int)",
        )
        .await;
    pair.theirs
        .run(
            "CREATE TABLE z (id int PRIMARY KEY, name varchar(300) UNIQUE, boss int, \
            FOREIGN KEY (boss) REFERENCES z (id)); \
        CREATE TABLE a (id int PRIMARY KEY, parent int NOT NULL, \
            FOREIGN KEY (parent) REFERENCES z (id)); \
        CREATE TABLE own (parent int, \
            FOREIGN KEY (parent) REFERENCES z (id) ON DELETE CASCADE)",
        )
        .await;
    // The boss of all comes on a later page.
    let staff = (1..=5000).map(|id| row![id, noise(id, 250), 5000]);
    commit(&pair.client, tx().insert("z", staff).insert("a", [row![1, 1], row![2, 2]])).await;
    let warnings = findings(&pair.add(all()).await.warnings);
    assert_eq!(
        warnings.contains("own to"),
        !matches!(pair.flavor, Sillage | PlainPostgres),
        "{warnings}"
    );
    pair.theirs.run("INSERT INTO own VALUES (1)").await;
    pair.at_once(&[
        "UPDATE z SET name = 'renamed' WHERE id = 1",
        "INSERT INTO z VALUES (0, 'new', 1); INSERT INTO a VALUES (3, 0)",
        "DELETE FROM a WHERE id = 2; DELETE FROM z WHERE id = 2",
    ])
    .await;
    pair.assert_rows("SELECT * FROM a ORDER BY id", &["1,1", "3,0"]).await;

    // A recopy finds differences in no order.
    pair.control(JobAction::Pause).await;
    pair.ours
        .run(
            "DELETE FROM z WHERE id = 0; UPDATE a SET parent = -1 WHERE id = 3; \
        INSERT INTO z VALUES (-1, 'newer', -2), (-2, 'newest', -1)",
        )
        .await;
    pair.control(JobAction::Recopy).await;
    pair.assert_rows("SELECT * FROM a ORDER BY id", &["1,1", "3,-1"]).await;
    assert_eq!(pair.theirs.rows("SELECT * FROM own").await, ["1"]);
}

pub async fn triggers_are_silenced_or_warned_of(pair: Pair) {
    const OURS: &str =
        "CREATE TRIGGER noting ON t AFTER INSERT AS INSERT INTO audit SELECT id FROM inserted";
    let audit = "CREATE TABLE audit (id int)";
    for sql in [T, audit, OURS] {
        pair.ours.run(sql).await;
    }
    let trigger = match pair.flavor {
        Sillage => OURS,
        Sqlite => {
            "CREATE TRIGGER noting AFTER INSERT ON t BEGIN INSERT INTO audit VALUES (new.id); END"
        }
        Flavor::Mysql => {
            "CREATE TRIGGER noting AFTER INSERT ON t FOR EACH ROW INSERT INTO audit VALUES (new.id)"
        }
        Flavor::Postgres | PlainPostgres => {
            "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS \
             'BEGIN INSERT INTO audit VALUES (new.id); RETURN new; END'; \
             CREATE TRIGGER noting AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION note()"
        }
    };
    for sql in [T, audit, trigger] {
        pair.theirs.run(sql).await;
    }
    let is_warned = findings(&pair.add(all()).await.warnings).contains("\"noting\"");
    assert_eq!(is_warned, !matches!(pair.flavor, Sqlite | Flavor::Postgres));
    pair.ours.run("INSERT INTO t VALUES (1, 'a')").await;
    pair.settle().await;
    assert_eq!(pair.theirs.rows("SELECT id FROM audit").await.len(), 1 + usize::from(is_warned));
}

pub async fn identities_are_kept_and_generated_columns_left(pair: Pair) {
    pair.ours
        .run(
            "CREATE TABLE t (id int PRIMARY KEY, v int, twice int, at datetime2); \
        INSERT INTO t VALUES (0, 1, 2, '2020-01-01')",
        )
        .await;
    let twice = "twice int GENERATED ALWAYS AS (v * 2) STORED";
    let columns = match pair.flavor {
        Sillage => "id int IDENTITY PRIMARY KEY, twice int, at datetime2".into(),
        Sqlite => format!("id INTEGER PRIMARY KEY AUTOINCREMENT, {twice}, at DATETIME"),
        Flavor::Mysql => format!(
            "id int AUTO_INCREMENT PRIMARY KEY, {twice}, \
             at timestamp NULL ON UPDATE CURRENT_TIMESTAMP"
        ),
        _ => format!("id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, {twice}, at timestamp"),
    };
    pair.theirs.run(&format!("CREATE TABLE t (v int, {columns})")).await;
    pair.add(all()).await;
    pair.ours
        .run("INSERT INTO t VALUES (9, 2, 4, NULL); UPDATE t SET v = 3, twice = 6 WHERE id = 0")
        .await;
    pair.assert_rows("SELECT id, v, twice FROM t ORDER BY id", &["0,3,6", "9,2,4"]).await;
}

pub async fn a_refused_row_is_named_and_never_passed(pair: Pair) {
    pair.ours.run(T).await;
    pair.add(all()).await;
    pair.theirs.run("INSERT INTO t VALUES (77, 'theirs')").await;
    commit(&pair.client, tx().insert("t", (1..=100).map(|id| row![id, "ours"]))).await;
    assert_says(&pair.failure(JobState::Stopped).await, &["77", "dbo.t"]);
    assert_eq!(pair.theirs.rows(ALL_OF_T).await, ["77,theirs"]);
    pair.theirs.run("DELETE FROM t").await;
    pair.control(JobAction::Resume).await;
    assert_eq!(pair.assert_verifies().await, 100);
}

/// The child's load needs the parent's, which falls due only while the sync catches up for it.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_load_waits_for_a_table_that_it_depends_on() {
    let rig = Rig::start(PlainPostgres, 1).await;
    let pair = rig.pair("shop").await;
    pair.ours.run("CREATE TABLE z (id int PRIMARY KEY, v int); CREATE TABLE a (id int PRIMARY KEY, z int)").await;
    pair.theirs.run("CREATE TABLE z (id int PRIMARY KEY, v int); CREATE TABLE a (id int PRIMARY KEY, z int REFERENCES z)").await;
    pair.add(all()).await;
    pair.control(JobAction::Pause).await;
    pair.ours.run("ALTER TABLE z ALTER COLUMN v TYPE text").await;
    pair.ours.run("INSERT INTO z VALUES (1, 'a'); INSERT INTO a VALUES (1, 1)").await;
    pair.client.recopy_tables(&pair.name, names(["a"])).await.unwrap();
    pair.assert_rows("SELECT v FROM a JOIN z ON z.id = a.z", &["a"]).await;
}

/// A source's heal gives its differences table by table, whatever refers to what.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_resync_is_applied_in_the_order_of_the_foreign_keys() {
    const TABLES: &str = "\
        CREATE TABLE m (id int PRIMARY KEY, boss int, FOREIGN KEY (boss) REFERENCES m (id)); \
        CREATE TABLE a (id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES m (id)); \
        CREATE TABLE z (id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES m (id))";
    let postgres = Postgres::start_with(Release::OnPath, &["wal_level = logical"]).await;
    let source = Db::Wire(postgres.connect().await);
    source.run(TABLES).await;
    source.run("INSERT INTO m VALUES (1, NULL); INSERT INTO a VALUES (1, 1)").await;
    source.run("INSERT INTO z VALUES (1, 1), (2, 1)").await;
    let rig = Rig::start(PlainPostgres, 1).await;
    let run = async |args: &[&str]| _ = rig.cluster.cli(args).run().await.success();
    run(&["source", "add", "shop", &postgres.url(), "--all"]).await;
    let pair = rig.pair_from("shop", "reports").await;
    pair.theirs.run(TABLES).await;
    pair.add(all()).await;

    run(&["source", "pause", "shop"]).await;
    let changes = "INSERT INTO m VALUES (2, 3), (3, 2); INSERT INTO a VALUES (2, 3); \
        UPDATE a SET parent = 2 WHERE id = 1; UPDATE z SET parent = 3; \
        DELETE FROM z WHERE id = 2; DELETE FROM m WHERE id = 1";
    source.run(changes).await;
    source.run("SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots").await;
    source.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots").await;
    run(&["source", "resume", "shop"]).await;
    let read = || Read::new(["public_m"], Start::oldest());
    let probe = async || raw_changes(&pair.client, read()).await.pop();
    assert!(eventually("the resync", probe).await.origin.unwrap().resync);
    run(&["verify", "shop"]).await;
    pair.assert_rows("SELECT * FROM m ORDER BY id", &["2,3", "3,2"]).await;
    pair.assert_rows("SELECT * FROM a ORDER BY id", &["1,2", "2,3"]).await;
    pair.assert_rows("SELECT * FROM z ORDER BY id", &["1,3"]).await;
}
