//! The command line with the databases' own clients, what each database has of its own, and the refusals.

use std::process::Stdio;

use tokio::{io::AsyncWriteExt, process::Command};

use super::*;

const FAMILY: &str = "
    CREATE TABLE parents (id int PRIMARY KEY, name varchar(20), secret int);
    CREATE TABLE kids (id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE);
    INSERT INTO parents VALUES (1, 'a', 0), (2, 'b', 0); INSERT INTO kids VALUES (1, 1)";

impl Rig {
    /// Pipes `sillage undo` into the database's own client, which goes on after an error. Gives what that complained of.
    async fn pipe(&self, lsn: Lsn) -> String {
        let script = self.cluster.cli(["--database", "shop", "undo", &lsn.to_string()]).run().await;
        let (program, arguments) = match &self.server {
            Server::Postgres(Some(postgres), _) => ("psql", format!("-X -q {}", postgres.url())),
            Server::Postgres(None, _) => (
                "psql",
                format!("-X -q postgres://admin@127.0.0.1:{}/shop", self.cluster[0].sql_port()),
            ),
            Server::Mysql(mysql, _) => {
                ("mariadb", format!("--no-defaults --force -h127.0.0.1 -P{} -uroot", mysql.port()))
            }
        };
        let mut client = Command::new(program)
            .args(arguments.split(' '))
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect(program);
        client.stdin.take().unwrap().write_all(script.success().as_bytes()).await.unwrap();
        String::from_utf8(within(program, client.wait_with_output()).await.unwrap().stderr).unwrap()
    }

    async fn assert_refused(&self, lsn: Lsn, cause: &str) {
        let error = refused(self.script(lsn).await, Reason::Unsupported);
        assert!(error.message.contains(cause), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, MariaDB, and their clients"]
async fn a_later_change_fails_the_whole_script_and_names_its_row() {
    for engine in [Engine::Hosted, Engine::Postgres(Release::OnPath), Engine::Mysql(Brand::MariaDb)]
    {
        let (mut rig, tables) =
            (Box::pin(Rig::start(engine, FAMILY, &["--all"])).await, ["parents", "kids"]);
        let before = rig.dump(&tables).await;
        let lsn = rig.commit("INSERT INTO parents VALUES (3, 'c', 0); UPDATE parents SET name = 'x' WHERE id = 2; DELETE FROM parents WHERE id = 1").await;
        for (change, back, message) in [
            (
                "UPDATE parents SET name = 'X' WHERE id = 2",
                "UPDATE parents SET name = 'x' WHERE id = 2",
                "the row (id=2) of",
            ),
            (
                "INSERT INTO kids VALUES (9, 3)",
                "DELETE FROM kids WHERE id = 9",
                "parents has other rows of",
            ),
            ("INSERT INTO parents VALUES (1, 'new', 0)", "DELETE FROM parents WHERE id = 1", "1"),
        ] {
            rig.commit(change).await;
            let (later, complaint) = (rig.dump(&tables).await, rig.pipe(lsn).await);
            assert!(
                complaint.lines().any(|line| line.contains(message)
                    && (line.contains("ERROR") || line.contains("DETAIL"))),
                "{complaint}"
            );
            assert_eq!(rig.dump(&tables).await, later);
            rig.commit(back).await;
        }
        assert_eq!(rig.pipe(lsn).await, "");
        assert_eq!(rig.dump(&tables).await, before);
    }
}

#[tokio::test]
async fn apply_undoes_a_large_commit_of_hosted_tables_and_fires_no_trigger() {
    let setup = "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text); CREATE TABLE audit (id int, what text);
        INSERT INTO t (v) SELECT repeat('x', 100) FROM generate_series(1, 4000)";
    let mut rig = Rig::start(Engine::Hosted, setup, &[]).await;
    rig.run("CREATE TRIGGER noted ON t AFTER INSERT, DELETE AS INSERT INTO audit SELECT count(*), 'fired' FROM t").await;
    let (before, lsn) = (rig.dump(&["t", "audit"]).await, rig.commit("DELETE FROM t").await);

    // Only one who could drop the trigger may go around it.
    rig.run("CREATE USER ada; GRANT SELECT, INSERT, DELETE ON SCHEMA dbo TO ada").await;
    let (ada, script) =
        (connect(rig.cluster[0].sql_port(), "ada", "shop").await, rig.script(lsn).await.unwrap());
    assert!(crate::values::oracle::text(&ada, &script).await.unwrap_err().starts_with("42501"));

    let apply = || {
        rig.cluster
            .cli(["--database", "shop", "--format", "json", "undo", &lsn.to_string(), "--apply"])
            .run()
    };
    assert_eq!(apply().await.json()[0]["rows"], 4001);
    assert_eq!(rig.dump(&["t", "audit"]).await, before);
    assert!(apply().await.failure().contains("nothing was undone"));
    assert_eq!(rig.dump(&["t", "audit"]).await, before);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_comes_back_with_the_columns_that_its_table_has_since_got() {
    for engine in [Engine::Hosted, Engine::Postgres(Release::OnPath)] {
        let mut rig = Box::pin(Rig::start(engine, FAMILY, &["--all"])).await;
        let lsn = rig
            .commit("UPDATE parents SET name = 'x' WHERE id = 2; DELETE FROM parents WHERE id = 1")
            .await;
        rig.run("ALTER TABLE parents ADD empty text; ALTER TABLE parents DROP COLUMN secret; ALTER TABLE parents ADD n int NOT NULL DEFAULT 7").await;
        rig.commit("INSERT INTO parents VALUES (3, 'c', 'new', 0)").await;
        rig.undo(lsn).await;
        let rows = rig.run("SELECT string_agg(concat_ws(',', id, name, empty, n), ' ' ORDER BY id) FROM parents").await;
        assert_eq!(rows, [r#"[Some("1,a,7 2,b,7 3,c,new,0")]"#]);
    }
}

#[tokio::test]
async fn a_commit_of_hosted_tables_that_is_not_known_whole_is_refused() {
    let mut rig = Rig::start(Engine::Hosted, FAMILY, &[]).await;
    refused(rig.script(rig.seen.next()).await, Reason::InvalidRequest);
    let lsn = rig.commit("UPDATE parents SET name = 'z'").await;
    rig.run("ALTER TABLE parents ADD extra uuid DEFAULT gen_random_uuid()").await;
    rig.assert_refused(lsn, "a value for each row").await;
    rig.run("EXEC sys.sp_cdc_disable_table 'dbo', 'kids', 'all'").await;
    let lsn = rig.commit("UPDATE parents SET name = 'y'").await;
    assert!(rig.script(lsn).await.unwrap().contains("captured whole at the time: dbo.kids."));
    let lsn = rig.commit("DELETE FROM parents WHERE id = 1").await;
    rig.assert_refused(lsn, "dbo.kids").await;
    rig.run("EXEC sys.sp_cdc_enable_table 'dbo', 'kids', @role_name = NULL, @captured_column_list = 'id'").await;
    rig.seen = rig.client.bounds(["dbo_kids"]).await.unwrap().min_lsn;
    let lsn = rig.commit("INSERT INTO kids VALUES (5, 2)").await;
    rig.assert_refused(lsn, "only some columns").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_mirror_with_an_excluded_column_is_refused_and_a_source_is_never_written() {
    for (engine, schema) in
        [(Engine::Postgres(Release::OnPath), "public"), (Engine::Mysql(Brand::MariaDb), "shop")]
    {
        let mut rig = Box::pin(Rig::start(
            engine,
            FAMILY,
            &["--all", "--exclude", &format!("{schema}.parents.secret")],
        ))
        .await;
        let lsn = rig.commit("DELETE FROM kids").await;
        let applied = rig
            .cluster
            .cli(["--database", "shop", "undo", &lsn.to_string(), "--apply"])
            .run()
            .await;
        assert!(applied.failure().contains("never writes"));
        assert_eq!(rig.dump(&["kids"]).await, NONE);
        let lsn = rig.commit("DELETE FROM parents").await;
        rig.assert_refused(lsn, "lacks column \"secret\"").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_has_triggers_identities_partitions_and_deferred_keys() {
    let setup = "
        CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int UNIQUE DEFERRABLE, email text,
            twice int GENERATED ALWAYS AS (2 * n) STORED, touched timestamptz);
        CREATE UNIQUE INDEX ON t (lower(email)); INSERT INTO t (n, email) VALUES (1, 'a'), (2, 'b');
        CREATE TABLE parts (id int PRIMARY KEY, t int REFERENCES t, touched timestamptz) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF parts DEFAULT;
        INSERT INTO parts VALUES (1, 1), (11, 2);
        CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.touched = clock_timestamp(); RETURN NEW; END';
        CREATE TRIGGER touch BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION touch();
        CREATE TRIGGER touch BEFORE INSERT OR UPDATE ON parts FOR EACH ROW EXECUTE FUNCTION touch();
        CREATE TABLE hen (id int PRIMARY KEY, egg int NOT NULL);
        CREATE TABLE egg (id int PRIMARY KEY, hen int NOT NULL REFERENCES hen DEFERRABLE INITIALLY DEFERRED);
        ALTER TABLE hen ADD FOREIGN KEY (egg) REFERENCES egg";
    for release in [Release::OnPath, Release::Newest] {
        let mut rig = Box::pin(Rig::start(Engine::Postgres(release), setup, &["--all"])).await;
        for statements in [
            "UPDATE t SET n = 3 - n",
            "UPDATE t SET email = 'c' WHERE id = 1; UPDATE t SET email = 'A' WHERE id = 2",
            "UPDATE parts SET id = id + 20; DELETE FROM parts WHERE t = 1; DELETE FROM t WHERE id = 1",
            "INSERT INTO egg VALUES (1, 1); INSERT INTO hen VALUES (1, 1)",
        ] {
            rig.assert_undone(&["t", "parts", "hen", "egg"], statements).await;
        }
        assert_eq!(rig.run("SELECT 1 FROM pg_trigger WHERE tgenabled <> 'O'").await, NONE);
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn mysql_has_triggers_automatic_values_and_lossy_character_sets() {
    let setup = "
        SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO';
        CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, n int, twice int AS (2 * n) STORED, half int AS (n / 2),
            touched timestamp(6) DEFAULT NOW(6) ON UPDATE NOW(6), code varchar(5) UNIQUE, old text CHARACTER SET cp1251);
        INSERT INTO t (id, n, code, old) VALUES (0, 1, 'a', 'я'), (1, 2, 'b', x'98');
        CREATE TABLE plain (id int PRIMARY KEY) ENGINE = MyISAM";
    let mut rig = Rig::start(Engine::Mysql(Brand::Mysql(8)), setup, &["--all"]).await;
    for statements in [
        "UPDATE t SET n = n + 1, touched = touched",
        "UPDATE t SET code = upper(code)",
        "DELETE FROM t WHERE id = 0",
    ] {
        rig.assert_undone(&["t"], statements).await;
    }
    let lsn = rig.commit("UPDATE t SET n = 5").await;
    rig.run("CREATE TRIGGER meddle BEFORE UPDATE ON t FOR EACH ROW SET NEW.n = 7").await;
    let after = rig.dump(&["t"]).await;
    assert!(
        rig.apply(&rig.script(lsn).await.unwrap())
            .await
            .unwrap_err()
            .contains("a trigger has changed")
    );
    assert_eq!(rig.dump(&["t"]).await, after);
    let lsn = rig.commit("DELETE FROM t").await;
    rig.assert_refused(lsn, "does not tell the bytes").await;
    let lsn = rig.commit("INSERT INTO plain VALUES (1)").await;
    rig.assert_refused(lsn, "no transactions").await;
}
