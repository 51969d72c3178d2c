//! A sync to a webhook, which is called "hook" and posts the table `t (id, v)`.

mod receiver;

use std::{collections::BTreeMap, env, process::Stdio, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde_json::{Value as Json, json};
use sillage_harness::Cli;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use self::receiver::{OK, Receiver, SECRET};
use crate::support::*;

/// The secret is in a file as Windows' editors save it.
fn add(cluster: &Cluster, url: &str) -> Cli {
    let file = cluster.folder().join("secret");
    std::fs::write(&file, format!("\u{feff}whsec_{}\r\n", BASE64.encode(SECRET))).unwrap();
    cluster.cli(["sync", "add", "hook", url, "--secret-file"]).arg(file)
}

async fn status(client: &Client) -> JobStatus {
    client.list_jobs().await.unwrap().remove(0).status.unwrap()
}

/// Waits until the receiver has taken so many changes, and gives each as in `update 1`.
async fn taken(receiver: &Receiver, count: usize) -> Vec<String> {
    until("the changes", async || receiver.taken().len() >= count).await;
    let describe =
        |change: &Json| format!("{} {}", change["op"].as_str().unwrap(), change["key"]["id"]);
    receiver.taken().iter().map(describe).collect()
}

#[tokio::test]
async fn rows_and_then_changes_are_posted_as_tables_change() {
    let ((cluster, client), receiver) = (start(1).await, Receiver::start().await);
    let sql = async |text: &str| _ = cluster.cli(["sql", "-c", text]).run().await.success();
    commit(&client, insert(1, "a")).await;
    add(&cluster, &receiver.url).arg("--all").run().await.success();
    let lsn = commit(&client, set(1, "\"b\"\n")).await;
    sql("ALTER TABLE t ADD COLUMN n numeric; DELETE FROM t").await;
    assert_eq!(taken(&receiver, 4).await, ["read 1", "update 1", "schema null", "delete 1"]);
    let update = &receiver.taken()[1];
    let expected = [
        json!("dbo.t"),
        json!(lsn.to_string()),
        json!({"id": 1, "v": "a"}),
        json!({"id": 1, "v": "\"b\"\n"}),
    ];
    assert_eq!(["table", "lsn", "before", "after"].map(|name| update[name].clone()), expected);

    sql("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (7)").await;
    assert_eq!(taken(&receiver, 5).await[4], "read 7");
    cluster.cli(["sync", "recopy", "hook"]).run().await.success();
    assert_eq!(taken(&receiver, 6).await[5], "read 7");
    sql("DROP TABLE u").await;
    commit(&client, tx().insert("t", [row![2, "c", "1.50"]])).await;
    until("the drop", async || receiver.taken().iter().any(|own| own["op"] == "drop")).await;
    until("the insert", async || receiver.taken().iter().any(|own| own["after"]["n"] == "1.50"))
        .await;

    for words in [&["sync", "list"][..], &["sync", "status", "hook"], &["status"]] {
        assert!(!cluster.cli(words).run().await.success().contains("hidden"));
    }
    assert!(!cluster[0].log().contains("hidden"));
    cluster.cli(["sync", "drop", "hook"]).run().await.success();
    assert_eq!(client.list_consumers().await.unwrap(), []);
}

#[tokio::test]
async fn through_failures_and_kills_a_retry_has_its_id_and_no_change_is_lost() {
    let ((mut cluster, client), receiver) = (start(3).await, Receiver::start().await);
    commit(&client, tx().insert("t", (0..2000).map(|id| row![id, "first"]))).await;
    let (mut random, mut theirs) = (fastrand::Rng::with_seed(1), fastrand::Rng::with_seed(2));
    receiver.answer(move |_| {
        [None, Some("503 Busy"), Some(OK), Some(OK), Some(OK)][theirs.usize(..5)].map(String::from)
    });
    add(&cluster, &receiver.url).args(["--table", "t", "--no-wait"]).run().await.success();
    for round in 0..4 {
        let posted = receiver.requests().len();
        until("more requests", async || {
            commit(&client, set(random.i64(0..50), &noise(random.i64(..), 9))).await;
            receiver.requests().len() >= posted + 2 + 3 * round
        })
        .await;
        let leader = cluster.leader().await;
        cluster[leader].kill();
        cluster[leader].start().await;
    }
    commit(&client, delete(0)).await;
    until("the last change", async || {
        receiver.taken().last().is_some_and(|own| own["op"] == "delete")
    })
    .await;

    let mut bodies = BTreeMap::new();
    for request in receiver.requests() {
        assert_eq!(*bodies.entry(request.id).or_insert(request.body.clone()), request.body);
    }
    assert!(bodies.len() < receiver.requests().len());
    let mut table = BTreeMap::new();
    for change in receiver.taken() {
        let id = change["key"]["id"].as_i64().unwrap();
        let known = table.remove(&id).unwrap_or_default();
        assert!(change["op"] == "read" || known == change["before"], "{known} before {change}");
        table.extend(change["after"].is_object().then(|| (id, change["after"].clone())));
    }
    let table = table.iter().map(|(id, row)| format!("{id},{}", row["v"].as_str().unwrap()));
    assert_eq!(Vec::from_iter(table), rows(&client, "t").await);
}

#[tokio::test]
async fn a_refused_change_blocks_until_it_is_skipped_and_can_be_replayed() {
    let ((mut cluster, client), receiver) = (start(1).await, Receiver::start().await);
    add(&cluster, &receiver.url).args(["--table", "t"]).run().await.success();
    receiver.answer(|request| {
        let has_it = request.changes().iter().any(|own| own["key"]["id"] == 3);
        Some(if has_it { "422 Unprocessable Entity" } else { OK }.into())
    });
    commit(&client, tx().insert("t", (1..=5).map(|id| row![id, "a"]))).await;
    until("the block", async || status(&client).await.state() == JobState::Blocked).await;
    assert_eq!(taken(&receiver, 2).await, ["insert 1", "insert 2"]);
    let shown = cluster.cli(["status"]).run().await.stdout;
    assert!(
        shown.contains("422 Unprocessable Entity: not that") && shown.contains("sync skip hook"),
        "{shown}"
    );
    cluster.cli(["sync", "skip", "hook", "another"]).run().await.failure();

    cluster.cli(["sync", "skip", "hook"]).run().await.success();
    assert_eq!(taken(&receiver, 4).await[2..], ["insert 4", "insert 5"]);
    assert!(cluster.cli(["sync", "replay", "hook"]).run().await.failure().contains("422"));
    cluster.cli(["cleanup", "--before", "now", "--force"]).run().await.success();
    cluster[0].kill();
    cluster[0].start().await;
    receiver.answer(|_| Some(OK.into()));
    cluster.cli(["sync", "replay", "hook"]).run().await.success();
    assert_eq!(taken(&receiver, 5).await[4..], ["insert 3"]);
    assert_eq!(receiver.requests().pop().unwrap().body["type"], "sillage.replay");
    assert_eq!(status(&client).await.skipped_changes, []);
}

#[tokio::test]
async fn retry_after_is_honoured_and_a_redirect_is_not() {
    let ((cluster, client), receiver, elsewhere) =
        (start(1).await, Receiver::start().await, Receiver::start().await);
    commit(&client, insert(1, "before")).await;
    add(&cluster, &receiver.url).args(["--table", "t", "--no-initial-rows"]).run().await.success();
    let redirect = format!("307 Temporary Redirect\r\nlocation: {}", elsewhere.url);
    let mut answers = ["429 Too Many Requests\r\nretry-after: 2".into()].into_iter();
    receiver.answer(move |_| answers.next().or(Some(redirect.clone())));
    commit(&client, insert(2, "after")).await;
    until("the redirect", async || {
        status(&client).await.last_error.contains("follows no redirect")
    })
    .await;
    receiver.answer(|_| Some(OK.into()));
    assert_eq!(taken(&receiver, 1).await, ["insert 2"]);
    let requests = receiver.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(2));
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn a_webhook_needs_a_secret_and_tls() {
    let ((cluster, client), receiver) = (start(1).await, Receiver::start().await);
    let bare = cluster.cli(["sync", "add", "hook", &receiver.url, "--all"]).run().await;
    assert!(bare.failure().contains("--secret-file"), "{bare:?}");
    // The same receiver, by an address that is not loopback's.
    let open =
        add(&cluster, &receiver.url.replace("127.0.0.1", "0.0.0.0")).arg("--all").run().await;
    assert!(open.failure().contains("--allow-http"), "{open:?}");
    assert!(client.list_jobs().await.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs Python with standardwebhooks"]
async fn a_receiver_over_tls_must_be_trusted_and_its_library_takes_the_signature() {
    let (mut cluster, client) = start(1).await;
    let certs = cluster.folder().join("certs");
    cluster.cli(["certs"]).arg(&certs).run().await.success();
    let mut python = Command::new(env::var("SILLAGE_TEST_PYTHON").expect("SILLAGE_TEST_PYTHON"));
    python
        .args(["-c", include_str!("receive.py")])
        .arg(&certs)
        .arg(format!("whsec_{}", BASE64.encode(SECRET)));
    let mut python =
        python.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(python.stdout.take().unwrap()).lines();
    let mut next = async || within("the receiver", lines.next_line()).await.unwrap().unwrap();
    commit(&client, insert(1, "é")).await;
    let url = format!("https://localhost:{}/", next().await);
    add(&cluster, &url).args(["--all", "--no-wait"]).run().await.success();
    until("the refusal", async || status(&client).await.last_error.contains("certificate")).await;

    cluster[0].kill();
    cluster[0].env.push(("SSL_CERT_FILE".into(), certs.join("ca.crt").display().to_string()));
    cluster[0].start().await;
    assert_eq!(next().await, "read");
}

#[tokio::test]
async fn a_condition_that_no_longer_reads_is_named_and_can_be_replaced() {
    let ((cluster, client), receiver) = (start(1).await, Receiver::start().await);
    commit(&client, insert(1, "a").insert("t", [row![2, "b"]])).await;
    add(&cluster, &receiver.url)
        .args(["--table", "t", "--where", "t=v = 'b'"])
        .run()
        .await
        .success();
    cluster.cli(["sql", "-c", "ALTER TABLE t RENAME COLUMN v TO w"]).run().await.success();
    cluster.cli(["sync", "recopy", "hook"]).run().await;
    until("the stop", async || status(&client).await.state() == JobState::Stopped).await;
    let error = status(&client).await.last_error;
    assert!(error.contains("the condition on dbo.t fails"), "{error}");
    for words in [&["--remove-table", "t"][..], &["--table", "t", "--where", "t=w = 'a'"]] {
        cluster.cli(["sync", "alter", "hook"]).args(words).run().await.success();
    }
    until("the other row", async || receiver.taken().last().unwrap()["after"]["w"] == "a").await;
}
