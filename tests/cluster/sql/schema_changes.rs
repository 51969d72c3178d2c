//! Tables that are altered and dropped while they are being read.

use super::*;

/// A change, after the table and the columns of its schema.
fn with_schema(page: &Page) -> impl Iterator<Item = String> {
    page.changes.iter().map(|change| {
        let schema = page.schemas.iter().find(|schema| schema.id == change.schema_id).unwrap();
        let columns = Vec::from_iter(schema.columns.iter().map(|column| &*column.name));
        format!("{}({}) {}", schema.table_name, columns.join(","), describe(change).trim_end())
    })
}

#[tokio::test]
async fn each_change_of_a_table_is_an_event_and_old_changes_keep_their_schema() {
    let (_cluster, client, sql) = start_sql().await;
    client.create_consumer("c", ["dbo_t"], Start::oldest()).await.unwrap();
    let mut consumer = client.acquire_consumer("c").await.unwrap();
    let mut subscription = client.subscribe(read(Start::oldest())).await.unwrap();
    let steps: [(&str, &[&str]); 8] = [
        ("INSERT INTO t VALUES (1, 'a')", &["t(id,v) insert 1,a"]),
        ("ALTER TABLE t ADD n INT DEFAULT 7", &["t(id,v,n) schema"]),
        ("UPDATE t SET v = 'b'", &["t(id,v,n) update 1,a,7 -> 1,b,7"]),
        ("ALTER TABLE t RENAME COLUMN n TO fee", &["t(id,v,fee) schema"]),
        ("ALTER TABLE t DROP COLUMN v", &["t(id,fee) schema"]),
        (
            "ALTER TABLE t ALTER COLUMN fee TYPE DECIMAL(4,1)",
            &["t(id,fee) schema", "t(id,fee) update 1,7 -> 1,7.0"],
        ),
        ("ALTER TABLE t RENAME TO u", &["u(id,fee) schema"]),
        ("INSERT INTO u VALUES (2, 0.5)", &["u(id,fee) insert 2,0.5"]),
    ];
    for (statement, expected) in steps {
        sql.run(statement).await;
        let page = consumer.pull(Pull::new()).await.unwrap();
        assert_eq!(Vec::from_iter(with_schema(&page)), expected, "{statement}");
        consumer.commit(&page.position).await.unwrap();
        let mut sent = Vec::new();
        while sent.len() < expected.len() {
            let page = within(statement, subscription.try_next()).await.unwrap().unwrap();
            sent.extend(with_schema(&page));
        }
        assert_eq!(sent, expected, "{statement}");
    }

    let all = pages(&client, read(Start::oldest())).await;
    let expected = steps.map(|(_, changes)| changes).concat();
    assert_eq!(Vec::from_iter(all.iter().flat_map(with_schema)), expected);
    let changes = all.iter().flat_map(|page| &page.changes);
    let events = Vec::from_iter(changes.filter(|change| change.kind() == ChangeKind::Schema));
    assert_eq!(events[2].statement, "ALTER TABLE t DROP COLUMN v");
    let added = all[0].schemas.iter().find(|schema| schema.id == events[0].schema_id).unwrap();
    assert_eq!(added.fills[&added.columns[2].id], 7.into());
    let row = |event: &&Change| format!("\\{},{}", event.lsn[1..].to_lowercase(), event.statement);
    let history = "SELECT ddl_lsn, ddl_command FROM cdc.ddl_history ORDER BY ddl_lsn";
    assert_eq!(sql.rows(history).await, Vec::from_iter(events.iter().map(row)));

    // A net range has the last schema only.
    let net = pages(&client, read(Start::oldest()).mode(ReadMode::Net)).await;
    let mut net = Vec::from_iter(net.iter().flat_map(with_schema));
    net.sort();
    assert_eq!(net, ["u(id,fee) insert 1,7.0", "u(id,fee) insert 2,0.5", "u(id,fee) schema"]);
}

#[tokio::test]
async fn dropping_a_table_tells_its_readers_why_they_cannot_go_on() {
    let (_cluster, client, sql) = start_sql().await;
    client.create_consumer("c", ["dbo_t"], Start::oldest()).await.unwrap();
    let mut consumer = client.acquire_consumer("c").await.unwrap();
    let mut subscription = client.subscribe(read(Start::oldest())).await.unwrap().changes();
    sql.run("DROP TABLE t").await;

    let ended = within("the subscription to end", subscription.try_next()).await;
    let ended = refused(ended, Reason::UnknownInstance).message;
    let pulled = refused(consumer.pull(Pull::new()).await, Reason::UnknownInstance).message;
    for why in [ended, pulled, client.get_consumer("c").await.unwrap().problem] {
        assert!(["dbo_t", "table", "dropped"].iter().all(|word| why.contains(word)), "{why}");
    }

    // A new table of the same name is not taken for the old one.
    commit(&client, captured_table("t").insert("t", [row![1, "new"]])).await;
    assert!(consumer.pull(Pull::new()).await.is_err());
}
