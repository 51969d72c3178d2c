//! What readers get when a source has missed changes, and how they read by the source's times.

use std::time::Duration;

use sillage_client::NewConsumer;
use tokio_postgres::{Config, NoTls, error::SqlState};

use super::*;

on_both!(no_reader_passes_a_gap_unknowingly, a_change_has_its_origin_and_is_found_by_its_time);

const INSTANCES: [&str; 2] = ["public_t", "public_u"];

impl Rig {
    fn in_shop<const N: usize>(&self, words: [&str; N]) -> Cli {
        self.cluster.cli(["--database", "shop"]).args(words)
    }

    /// The first column of what SQL gives in the cluster.
    async fn query(&self, sql: &str) -> Result<Vec<String>, tokio_postgres::Error> {
        let mut config = Config::new();
        config.host("127.0.0.1").port(self.cluster[0].sql_port()).user("admin").dbname("shop");
        let (session, connection) = config.connect(NoTls).await?;
        tokio::spawn(connection);
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or("NULL").to_owned()),
            _ => None,
        };
        Ok(session.simple_query(sql).await?.into_iter().filter_map(first).collect())
    }
}

async fn no_reader_passes_a_gap_unknowingly(release: Release) {
    let rig = Rig::start(release, &format!("{T} CREATE TABLE u (id int PRIMARY KEY)")).await;
    rig.until_following().await;
    let client = &rig.client;
    for name in ["audit", "net"] {
        client.create_consumer(name, INSTANCES, Start::oldest()).await.unwrap();
    }
    let easy = NewConsumer::new("easy", ["public_t"], Start::oldest()).accept_gaps();
    client.create_consumer_with(easy).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}", folder.path().join("copy.db").display());
    rig.in_shop(["sync", "add", "warehouse", &url, "--all"]).run().await.success();
    rig.run("INSERT INTO t VALUES (3, 'seen')").await;
    rig.until_rows("public.t", &["1,a", "2,b", "3,seen"]).await;

    let drop_slot = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots";
    rig.run_unseen(&["DELETE FROM t WHERE id = 1", drop_slot]).await;
    rig.until_rows("public.t", &["2,b", "3,seen"]).await;
    let all = rig.changes("public_t").await;
    assert_eq!(Vec::from_iter(all.iter().map(describe)), ["insert 3,seen", "gap ", "delete 1,a"]);
    let (lsn, gap) = (&all[1].lsn, all[1].gap.as_ref().unwrap());
    assert!(is_resync(&all[2]) && !gap.cause.is_empty() && !gap.from_position.is_empty());

    let mut audit = client.acquire_consumer("audit").await.unwrap();
    let page = audit.pull(Pull::new()).await.unwrap();
    assert_eq!(describe_pages([&page]), ["insert 3,seen"]);
    audit.commit(&page.position).await.unwrap();
    let wait = Pull::new().wait(Duration::from_secs(30));
    let error = refused(audit.pull(&wait).await, Reason::GapNotAccepted);
    assert_eq!([&error.facts["lsn"], &error.facts["from_position"]], [lsn, &gap.from_position]);
    assert!(error.message.ends_with("`sillage consumer accept-gap audit --database shop`"));
    let waiting = client.get_consumer("audit").await.unwrap();
    assert!(waiting.problem == error.message && waiting.expires_in.is_some());
    let status = rig.in_shop(["status"]).run().await.stdout;
    assert!(status.contains("consumer audit of shop: it waits at a gap"), "{status}");
    let metrics = Http::get(&rig.cluster[0], "/metrics", &[]).await.body;
    for (name, value) in [("at_gap", 1), ("expired", 0)] {
        let line =
            format!("sillage_consumer_{name}{{consumer=\"audit\",database=\"shop\"}} {value}");
        assert!(metrics.contains(&line), "{line}");
    }

    rig.in_shop(["consumer", "accept-gap", "audit"]).run().await.success();
    let mut rest = describe_pages(&audit.pull(&wait).await);
    rest.sort();
    assert_eq!(rest, ["delete 1,a", "gap ", "gap "]);
    refused(client.accept_gap("audit").await, Reason::InvalidRequest);
    let sought = client.seek_consumer("audit", Start::oldest()).await.unwrap();
    assert_eq!(&sought.gap.unwrap().lsn, lsn);

    let consume =
        |name| rig.in_shop(["--format", "json", "changes", "public_t", "--consumer", name]);
    let stopped = consume("late").run().await;
    assert!(stopped.failure().contains("accept-gap late") && stopped.stdout.lines().count() == 1);
    for (run, lines) in [
        (consume("late").arg("--accept-gaps"), 2),
        (consume("easy"), 3),
        (consume("net").args(["public_u", "--net"]), 4),
        (rig.in_shop(["--format", "json", "history", "public.t", "2"]), 1),
    ] {
        let output = run.run().await;
        let printed = output.json();
        assert_eq!(printed.len(), lines, "{}", output.command);
        assert!(printed.iter().any(|line| line["gap"]["from_position"] == *gap.from_position));
        assert!(output.stderr.contains("There is a gap in instance"), "{}", output.command);
    }

    let is_following = async || {
        let sync = client.list_jobs().await.unwrap().remove(1).status.unwrap();
        sync.state() == JobState::Following && sync.position >= all[2].lsn
    };
    until("the sync to pass the gap", is_following).await;
    let verified = within("the sync", client.verify_job("warehouse", false)).await.unwrap();
    assert!(verified.tables.iter().all(|table| table.differences == 0), "{verified:?}");
    assert_eq!(client.get_consumer("sync.warehouse").await.unwrap().problem, "");

    let rows = "SELECT id FROM cdc.public_t_CT";
    let error = rig.query(rows).await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE));
    assert_eq!(rig.query(&format!("SET accept_gaps = on; {rows}")).await.unwrap(), ["3", "1"]);
    assert_eq!(rig.query(&format!("{rows} WHERE __$start_lsn < {lsn}")).await.unwrap(), ["3"]);
    let gaps = rig.query("SELECT capture_instance FROM cdc.gaps ORDER BY 1").await;
    assert_eq!(gaps.unwrap(), INSTANCES);
    let net = "SELECT id FROM cdc.fn_cdc_get_net_changes_public_t(
        sys.fn_cdc_get_min_lsn('public_t'), sys.fn_cdc_get_max_lsn(), 'all')";
    let output = rig.in_shop(["--format", "json", "sql"]).input(net).run().await;
    assert!(output.success().contains('3') && output.stderr.contains("the range has a gap"));
}

async fn a_change_has_its_origin_and_is_found_by_its_time(release: Release) {
    let rig = Rig::start(release, T).await;
    rig.until_following().await;
    // The cluster commits all three later than the source commits the last.
    let insert = |id| format!("INSERT INTO t VALUES ({id}, txid_current())");
    rig.run_unseen(&[&insert(3), &insert(4), &insert(5)]).await;
    until("three changes", async || rig.changes("public_t").await.len() == 3).await;
    let change = rig.changes("public_t").await.remove(1);
    let origin = change.origin.as_ref().unwrap();
    let (time, expected) = (origin.time.unwrap(), format!("insert 4,{}", origin.transaction));
    let read = Read::new(["public_t"], Start::source_time(time)).to(End::source_time(time));
    assert_eq!(changes(&rig.client, read).await, [expected]);

    let time = time.to_string();
    let print = |format| rig.in_shop(["--format", format, "changes", "public_t", "--source-time"]);
    let lines = print("json").args(["--from", &time, "--to", &time]).run().await.json();
    assert_eq!(
        Vec::from_iter(lines.iter().map(|line| &line["origin"]["position"])),
        [&origin.position]
    );
    // No later transaction closes this range, and the command must not wait for one.
    let lines = print("debezium").args(["--from", &time, "--to", "0s ago"]).run().await.json();
    assert_eq!(
        (lines.len(), lines[0]["source"]["txId"].to_string()),
        (2, origin.transaction.clone())
    );
    let create = ["consumer", "create", "c", "public_t", "--source-time", "--from", &time];
    rig.in_shop(create).run().await.success();
    assert_eq!(rig.client.get_consumer("c").await.unwrap().lag_changes, 2);

    let joined = "SELECT c.id FROM cdc.public_t_CT c JOIN cdc.public_t_commits o
        ON o.start_lsn = c.__$start_lsn WHERE o.source_transaction = c.v AND o.source_time < o.commit_time";
    assert_eq!(rig.query(joined).await.unwrap(), ["3", "4", "5"]);
}
