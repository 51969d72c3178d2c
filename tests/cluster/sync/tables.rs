//! Tables that come, go and are loaded, one at a time.

use super::*;

async fn state_of(pair: &Pair, table: &str, state: TableState) -> String {
    let is_it = |own: &TableStatus| own.table == table && own.state() == state;
    let probe = async || pair.status().await.tables.into_iter().find(is_it);
    eventually(&format!("{table} to be {state:?}"), probe).await.cause
}

pub async fn all_means_later_tables_unless_that_would_do_harm(pair: Pair) {
    pair.ours.run("CREATE TABLE t (id int PRIMARY KEY, card text)").await;
    let tables = vec![SyncTable { excluded_columns: names(["card"]), ..table("t") }];
    pair.add(SyncSettings { tables, except: names(["tmp_*"]), ..all() }).await;
    pair.theirs.run("CREATE TABLE taken (id int PRIMARY KEY); INSERT INTO taken VALUES (9)").await;
    pair.control(JobAction::Pause).await;
    pair.ours.run("ALTER TABLE t RENAME COLUMN card TO pan").await;
    for name in ["later", "tmp_1", "taken"] {
        pair.ours
            .run(&format!(
                "CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1)"
            ))
            .await;
    }
    pair.ours.run("CREATE TABLE archive (id int PRIMARY KEY, pan text)").await;
    pair.control(JobAction::Resume).await;
    assert_says(
        &state_of(&pair, "dbo.taken", TableState::Blocked).await,
        &["has a table", "already"],
    );
    assert_says(
        &state_of(&pair, "dbo.archive", TableState::Blocked).await,
        &["\"pan\"", "excluded"],
    );
    state_of(&pair, "dbo.later", TableState::Following).await;
    assert!(pair.client.verify_job(&pair.name, false).await.is_err());

    // A recopy is no consent to those.
    pair.control(JobAction::Recopy).await;
    state_of(&pair, "dbo.taken", TableState::Blocked).await;
    pair.alter(AlterJobRequest { except: names(["taken", "archive"]), ..Default::default() }).await;
    pair.assert_rows("SELECT id FROM taken", &["9"]).await;
    pair.theirs.run("CREATE TABLE tmp_1 (is_free int); CREATE TABLE archive (is_free int)").await;

    // The target's table keeps its name, which the new table of that name then cannot have.
    pair.ours.run("ALTER TABLE later RENAME TO earlier; CREATE TABLE later (v int); INSERT INTO later VALUES (2)").await;
    state_of(&pair, "dbo.later", TableState::Blocked).await;
    let sync_tables = vec![SyncTable { target: "latest".into(), ..table("later") }];
    pair.alter(AlterJobRequest { sync_tables, ..Default::default() }).await;
    pair.ours.run("INSERT INTO earlier VALUES (3)").await;
    pair.assert_rows(
        "SELECT id FROM later UNION ALL SELECT v FROM latest ORDER BY 1",
        &["1", "2", "3"],
    )
    .await;
}

pub async fn a_table_is_removed_or_recopied_alone(pair: Pair) {
    pair.ours.run(&format!("{T}; CREATE TABLE u (id int); INSERT INTO t VALUES (1, 'a')")).await;
    pair.add(all()).await;
    pair.theirs.run("INSERT INTO t VALUES (9, 'z'); INSERT INTO u VALUES (9)").await;
    pair.client.recopy_tables(&pair.name, names(["t"])).await.unwrap();
    pair.settle().await;
    assert_eq!(
        pair.theirs.rows("SELECT id FROM t UNION ALL SELECT id FROM u ORDER BY 1").await,
        ["1", "9"]
    );

    // These options would change nothing.
    let sync_tables = vec![SyncTable { excluded_columns: names(["v"]), ..table("t") }];
    let change = AlterJobRequest { name: pair.name.clone(), sync_tables, ..Default::default() };
    let report = pair.client.alter_job(change).await.unwrap();
    assert_says(&findings(&report.problems), &["synced already", "--remove-table"]);

    pair.alter(AlterJobRequest { remove_tables: names(["u"]), ..Default::default() }).await;
    pair.ours.run("INSERT INTO u VALUES (1); INSERT INTO t VALUES (2, 'b')").await;
    assert_eq!(pair.assert_verifies().await, 2);
    assert_eq!(pair.theirs.rows("SELECT id FROM u").await, ["9"]);

    refused(pair.client.add_job(pair.job(all())).await, Reason::AlreadyExists);
    pair.add(SyncSettings { except: names(["dbo.u"]), ..all() }).await;
}

pub async fn a_recopy_counts_once_and_for_the_table_that_has_the_name(pair: Pair) {
    pair.ours.run(&format!("{T}; CREATE TABLE u (id int); INSERT INTO t VALUES (1, 'a')")).await;
    pair.add(all()).await;
    let recopy = async |name| {
        pair.client.recopy_tables(&pair.name, names([name])).await.unwrap();
        pair.settle().await;
    };
    recopy("t").await;
    pair.alter(AlterJobRequest { remove_tables: names(["t"]), ..Default::default() }).await;
    pair.settle().await;
    pair.alter(AlterJobRequest { sync_tables: vec![table("t")], ..Default::default() }).await;
    pair.settle().await;
    pair.theirs.run("INSERT INTO t VALUES (9, 'z')").await;
    pair.at_once(&[]).await;
    pair.settle().await;
    assert_eq!(pair.theirs.rows(ALL_OF_T).await, ["1,a", "9,z"]);

    let unknown = pair.client.recopy_tables(&pair.name, names(["v"])).await.unwrap_err();
    assert_says(&unknown.message, &["no table \"v\"", "dbo.u, dbo.t"]);
    recopy("u").await;
    pair.control(JobAction::Pause).await;
    pair.theirs.run("INSERT INTO u VALUES (9)").await;
    pair.ours.run("ALTER TABLE u RENAME TO w").await;
    recopy("w").await;
    assert_eq!(pair.theirs.rows("SELECT id FROM u").await, NONE);
}

pub async fn a_table_whose_condition_is_outdated_is_removed_and_added_again(pair: Pair) {
    pair.ours.run(&format!("{T}; INSERT INTO t VALUES (1, 'a'), (2, 'b')")).await;
    let tables = |condition: &str| vec![SyncTable { condition: condition.into(), ..table("t") }];
    pair.add(SyncSettings { tables: tables("v = 'a'"), ..Default::default() }).await;
    pair.ours.run("ALTER TABLE t RENAME COLUMN v TO w").await;
    let error = pair.client.verify_job(&pair.name, false).await.unwrap_err();
    assert_says(&error.message, &["--where condition of dbo.t", "remove that table"]);
    pair.alter(AlterJobRequest { remove_tables: names(["t"]), ..Default::default() }).await;
    until("it to let go", async || pair.status().await.state() == JobState::Following).await;
    pair.alter(AlterJobRequest { sync_tables: tables("w <> ''"), ..Default::default() }).await;
    pair.assert_rows("SELECT w FROM t ORDER BY id", &["a", "b"]).await;
}

pub async fn the_only_table_can_go_and_come_back(pair: Pair) {
    pair.ours.run(&format!("{T}; INSERT INTO t VALUES (1, 'a')")).await;
    pair.add(SyncSettings { on_destructive: OnDestructive::Apply.into(), ..all() }).await;
    pair.ours.run("DROP TABLE t").await;
    until("the table to go", async || pair.theirs.cells(ALL_OF_T).await.is_err()).await;
    pair.ours.run(&format!("{T}; INSERT INTO t VALUES (2, 'b')")).await;
    state_of(&pair, "dbo.t", TableState::Following).await;
    pair.assert_rows(ALL_OF_T, &["2,b"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_load_goes_on_where_a_kill_has_left_it() {
    const ROWS: i64 = 3000;
    let mut rig = Rig::start(Flavor::Postgres, 1).await;
    let pair = rig.pair("shop").await;
    pair.ours.run("CREATE TABLE t (id int PRIMARY KEY, v text)").await;
    commit(&pair.client, tx().insert("t", (1..=ROWS).map(|id| row![id, noise(id, 3000)]))).await;
    // The trigger makes the load last, and counts its writes. It holds the last rows up until the kill.
    let slow = "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE SEQUENCE firsts; \
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
            IF new.id = 1 THEN PERFORM nextval('firsts'), pg_sleep(1.1); END IF; \
            IF new.id = 3000 THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN new; END $$; \
        CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow(); \
        ALTER TABLE t ENABLE ALWAYS TRIGGER slow; SELECT pg_advisory_lock(1)";
    pair.theirs.run(slow).await;
    pair.client.add_job(pair.job(all())).await.unwrap();
    until("rows to arrive", async || !pair.theirs.rows("SELECT 1 FROM t LIMIT 1").await.is_empty())
        .await;
    rig.cluster[0].kill();
    let stored: u64 = pair.theirs.rows("SELECT count(*) FROM t").await[0].parse().unwrap();
    rig.cluster[0].start().await;
    commit(&pair.client, delete(1)).await;
    let probe = async || pair.status().await.tables.pop();
    let progress = eventually("the load to go on", probe).await;
    assert_eq!(progress.state(), TableState::Copying);
    assert!((stored..ROWS as u64).contains(&progress.rows), "{progress:?}");
    pair.theirs.run("SELECT pg_advisory_unlock(1)").await;
    assert_eq!(pair.assert_verifies().await, ROWS as u64 - 1);
    assert_eq!(pair.theirs.rows("SELECT last_value FROM firsts").await, ["1"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_with_no_key_are_found_without_a_scan() {
    let rig = Rig::start(Flavor::Postgres, 1).await;
    let pair = rig.pair("shop").await;
    pair.ours.run("CREATE TABLE t (v jsonb)").await;
    pair.theirs.run("CREATE TABLE t (v json) WITH (autovacuum_enabled = off)").await;
    let rows = |ids: std::ops::Range<i64>| ids.map(|id| row![format!("[{id}]")]);
    commit(&pair.client, tx().insert("t", rows(0..20_000))).await;
    pair.add(all()).await;
    for id in 0..10 {
        commit(&pair.client, tx().delete("t", rows(id..id + 1))).await;
        pair.settle().await;
    }
    pair.control(JobAction::Pause).await;
    let sql = "SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 't' AND n_tup_del = 10";
    let scanned = eventually("the statistics", async || pair.theirs.rows(sql).await.pop()).await;
    // The index is made by one scan.
    assert!(scanned.parse::<u64>().unwrap() < 21_000, "{scanned}");
}
