//! `SqlService`, and the `sillage sql` command over it.

use sql_result::Kind as Part;
use sql_service_client::SqlServiceClient;
use tokio::sync::mpsc;

use super::*;

/// Results as text, with a line for each row.
fn lines(parts: &[Part]) -> Vec<String> {
    let lines = |part: &Part| match part {
        Part::Columns(all) => vec![Vec::from_iter(all.columns.iter().map(|c| &*c.name)).join(",")],
        Part::Rows(all) => all.rows.iter().map(line).collect(),
        Part::Notice(text) => vec![text.clone()],
        Part::Done(done) => vec![format!("{} {:?}", done.command, done.rows)],
    };
    parts.iter().flat_map(lines).collect()
}

#[tokio::test]
async fn execute_binds_parameters_takes_effect_once_and_gives_the_facts_of_an_error() {
    let (cluster, client) = start(1).await;
    let caller = Caller::new(&cluster[0]);
    let parameter = |name: &str, value: Value| Parameter {
        name: name.into(),
        value: Some(value),
        ..Default::default()
    };
    let request = ExecuteRequest {
        parameters: vec![parameter("v", "'; --".into()), parameter("", 7.into())],
        request_id: Some(new_request_id()),
        context: "import".into(),
        ..statement("INSERT INTO t VALUES ($1, @v)")
    };
    let (first, again) = (caller.execute(request.clone()).await, caller.execute(request).await);
    let [change] = &raw_changes(&client, read(Start::oldest())).await[..] else { panic!() };
    assert_eq!(describe(change), "insert 7,'; --");
    assert_eq!((&*change.user, &*change.context), ("admin", "import"));
    for parts in [first.unwrap(), again.unwrap()] {
        let Some(Part::Done(done)) = parts.last() else { panic!("{parts:?}") };
        assert_eq!(done.lsn.as_ref(), Some(&change.lsn));
    }

    let script =
        "DECLARE @n int = 1 PRINT 'hello' SELECT id + @n AS next FROM t UPDATE t SET v = v";
    let parts = caller.execute(statement(script)).await.unwrap();
    assert_eq!(lines(&parts), ["hello", "next", "8", "SELECT Some(1)", "UPDATE Some(1)"]);

    let fail = async |sql: &str, reason| refused(caller.execute(statement(sql)).await, reason);
    let error = fail("SELECT 1;\n\nSELECT nowhere FROM t", Reason::UnknownColumn).await;
    assert_eq!((&*error.facts["sqlstate"], error.fact("line")), ("42703", Some(3)));
    assert!(caller.execute(statement("BEGIN; DELETE FROM t")).await.is_err());
    assert_eq!(rows(&client, "t").await.len(), 1);

    // Each bad range has a cause of its own, and gives the valid bounds.
    let bounds = client.bounds(["dbo_t"]).await.unwrap();
    let last: Lsn = change.lsn.parse().unwrap();
    for (from, to, reason) in [
        (Lsn::new(0, 1), last, Reason::LsnExpired),
        (last, Lsn::new(1 << 40, 0), Reason::LsnInFuture),
        (last, last.previous(), Reason::RangeReversed),
    ] {
        let sql = format!("SELECT * FROM cdc.fn_cdc_get_all_changes_dbo_t({from}, {to}, 'all')");
        let error = fail(&sql, reason).await;
        assert_eq!(error.fact("number"), Some(313));
        assert_eq!(error.fact("min_lsn"), Some(bounds.min_lsn));
        assert_eq!(error.fact("max_lsn"), Some(last));
    }
}

#[tokio::test]
async fn a_session_keeps_its_state_through_failures_and_cancels() {
    use TransactionState::*;
    let (cluster, client) = start(1).await;
    commit(&client, tx().insert("t", (1..=1000).map(|id| row![id, "a"]))).await;
    let (requests, mut queue) = mpsc::unbounded_channel();
    let send = |sql: &str, cancel| {
        requests.send(SessionRequest { sql: sql.into(), cancel, ..Default::default() }).unwrap();
    };
    send("CREATE DATABASE other; DECLARE @n int = 5", false);
    let mut stub = SqlServiceClient::new(cluster[0].channel());
    let call = stub.session(stream::poll_fn(move |context| queue.poll_recv(context)));
    let mut answers = within("a session", call).await.unwrap().into_inner();
    let mut ready = async || {
        let mut parts = Vec::new();
        loop {
            match within("an answer", answers.message()).await.unwrap().unwrap().kind.unwrap() {
                session_response::Kind::Result(result) => parts.extend(result.kind),
                session_response::Kind::Ready(ready) => break (ready, lines(&parts)),
            }
        }
    };
    let state = |ready: Ready| (ready.transaction(), ready.failure.map(|failure| failure.reason()));

    assert_eq!(state(ready().await.0), (Unspecified, None));
    for (sql, expected) in [
        ("BEGIN; DELETE FROM t WHERE id = @n", (Open, None)),
        ("INSERT INTO t VALUES (1, 'b')", (Failed, Some(Reason::DuplicateKey))),
        ("ROLLBACK", (Unspecified, None)),
    ] {
        send(sql, false);
        assert_eq!(state(ready().await.0), expected, "{sql}");
    }

    send(
        "INSERT INTO t VALUES (0, 'started');
        SELECT count(*) FROM t a, t b, t c, t d WHERE a.id + b.id + c.id + d.id < -1",
        false,
    );
    until("the query to start", async || rows(&client, "t").await.len() == 1001).await;
    send("", true);
    assert_eq!(state(ready().await.0), (Unspecified, Some(Reason::Canceled)));

    send("USE other; SELECT @n AS n", false);
    let (ready, lines) = ready().await;
    assert_eq!(ready.database, "other");
    assert_eq!(lines[lines.len() - 3..], ["n", "5", "SELECT Some(1)"]);
}

#[tokio::test]
async fn the_command_runs_text_a_file_or_its_input_and_stops_at_an_error() {
    let (cluster, client) = start(1).await;
    let sql = |format| cluster.cli(["--format", format, "sql"]);
    let file = cluster.folder().join("script.sql");
    let script = "INSERT INTO t VALUES (1, NULL)\nGO\nDELETE FROM nowhere\nGO\nDELETE FROM t\n";
    std::fs::write(&file, script).unwrap();
    assert!(sql("csv").arg("-f").arg(file).run().await.failure().contains("nowhere"));
    assert_eq!(rows(&client, "t").await, ["1,NULL"]);

    let query = "SELECT id, v, 1.50 AS fee FROM t;";
    assert_eq!(sql("csv").args(["-c", query]).run().await.success(), "id,v,fee\n1,,1.50\n");
    let row = serde_json::json!({"id": 1, "v": null, "fee": "1.50"});
    assert_eq!(sql("json").input(format!("{query}\n")).run().await.json(), [row]);
}
