//! Capture instances: what they take in, what their changes carry, and how they end.

use crate::support::*;

fn enable(table: &str, instance: &str, columns: &[&str], index: &str) -> Transaction {
    tx().operation(Kind::EnableCapture(EnableCapture {
        table: table.into(),
        instance: instance.into(),
        columns: columns.iter().map(ToString::to_string).collect(),
        index: index.into(),
        ..Default::default()
    }))
}

/// `parts (id, code, name, alias)`. Both `code` and `alias` are unique, and `alias` can be NULL.
async fn start_with_parts() -> (Cluster, Client) {
    let (cluster, client) = start(1).await;
    let index =
        |column: &str| UniqueIndex { name: format!("by_{column}"), columns: names([column]) };
    let create = CreateTable {
        table: "parts".into(),
        columns: vec![int("id"), int("code").required(), text("name"), text("alias")],
        primary_key: names(["id"]),
        unique_indexes: vec![index("alias"), index("code")],
        ..Default::default()
    };
    commit(&client, tx().operation(Kind::CreateTable(create))).await;
    (cluster, client)
}

#[tokio::test]
async fn a_change_carries_its_commit_its_mask_and_its_schema() {
    let (_cluster, client) = start(1).await;
    let columns = (1..=9).map(|n| int(&format!("c{n}")));
    let create = tx().create_schema("Sales").create_table("Sales.Wide", columns, ["c1"]);
    commit(&client, create.enable_capture("sales.wide")).await;
    let transaction = tx()
        .context("ticket 4711")
        .insert("sales.wide", [row![1, 2, 3, 4, 5, 6, 7, 8, 9]])
        .insert("t", [row![1, "between"]])
        .update("sales.wide", ["c9", "c3", "c2"], [(row![1], row![0, 3, Value::NULL])])
        .delete("sales.wide", [row![1]]);
    let done = client.write(transaction).await.unwrap();

    let page = client.read_changes(Read::new(["Sales_Wide"], Start::oldest())).await.unwrap();
    let [schema] = &page.schemas[..] else { panic!("{:?}", page.schemas) };
    assert_eq!(
        [&schema.instance, &schema.table_schema, &schema.table_name],
        ["Sales_Wide", "Sales", "Wide"]
    );
    assert_eq!((schema.columns.len(), &schema.key), (9, &names(["c1"])));
    let seen = page.changes.iter().map(|change| (change.seqval, &change.update_mask[..]));
    assert_eq!(Vec::from_iter(seen), [(1, &[1, 0xFF][..]), (3, &[1, 0x02]), (4, &[1, 0xFF])]);
    for change in &page.changes {
        assert_eq!((&change.lsn, change.time), (&done.lsn.to_string(), Some(done.time)));
        assert_eq!((change.schema_id, &*change.context), (schema.id, "ticket 4711"));
        assert_ne!(change.user, "");
    }
}

#[tokio::test]
async fn two_instances_each_take_their_own_columns_key_and_start() {
    let (_cluster, client) = start_with_parts().await;
    commit(&client, tx().insert("parts", [row![1, 10, "bolt", "b"]])).await;
    commit(&client, tx().enable_capture("parts").insert("parts", [row![2, 20, "nut", "n"]])).await;
    let second = commit(&client, enable("parts", "codes", &["name", "code"], "")).await;
    let mut last = second;
    for (column, id, value) in
        [("alias", 1, "x"), ("id", 1, "3"), ("code", 2, "21"), ("name", 2, "cap")]
    {
        last = commit(&client, tx().update("parts", [column], [(row![id], row![value])])).await;
    }
    let whole = [
        "insert 2,20,nut,n",
        "update 1,10,bolt,b -> 1,10,bolt,x",
        "delete 1,10,bolt,x",
        "insert 3,10,bolt,x",
        "update 2,20,nut,n -> 2,21,nut,n",
        "update 2,21,nut,n -> 2,21,cap,n",
    ];
    assert_eq!(history(&client, "dbo_parts").await, whole);
    let listed = ["delete 20,nut", "insert 21,nut", "update 21,nut -> 21,cap"];
    assert_eq!(history(&client, "codes").await, listed);

    let instances = client.list_instances().await.unwrap();
    let [codes, parts, t] = &instances[..] else { panic!("{instances:?}") };
    assert_eq!((&*codes.index, codes.all_columns, codes.changes), ("by_code", false, 3));
    assert_eq!((&codes.min_lsn, &codes.last_lsn), (&second.to_string(), &Some(last.to_string())));
    assert_eq!((&*parts.index, parts.all_columns, parts.changes), ("", true, 6));
    assert_eq!((t.changes, &t.last_lsn), (0, &None));
    refused(client.write(enable("parts", "third", &[], "")).await, Reason::LimitExceeded);
}

#[tokio::test]
async fn an_instance_that_could_not_work_is_refused() {
    let (_cluster, client) = start_with_parts().await;
    for (transaction, reason) in [
        (enable("nowhere", "", &[], ""), Reason::UnknownTable),
        (enable("t", "", &[], ""), Reason::AlreadyExists),
        (enable("parts", "dbo_t", &[], ""), Reason::AlreadyExists),
        (enable("parts", "", &["id", "weight"], ""), Reason::UnknownColumn),
        (enable("parts", "", &["name", "alias"], ""), Reason::InvalidRequest),
        (enable("parts", "", &["id"], "by_code"), Reason::InvalidRequest),
        (enable("parts", "", &[], "by_alias"), Reason::InvalidRequest),
        (enable("parts", "", &[], "by_name"), Reason::UnknownIndex),
        (tx().disable_capture("dbo_parts"), Reason::UnknownInstance),
        (tx().disable_database_capture().enable_capture("parts"), Reason::CaptureDisabled),
    ] {
        let error = client.write(&transaction).await.unwrap_err();
        assert_eq!(error.reason, reason, "{error}\n{transaction:?}");
    }
    let again = EnableCapture { table: "t".into(), if_not_exists: true, ..Default::default() };
    commit(&client, tx().enable_database_capture().operation(Kind::EnableCapture(again))).await;
    assert_eq!(client.list_instances().await.unwrap().len(), 1);
}

#[tokio::test]
async fn an_instance_that_is_enabled_again_is_a_new_one() {
    let (_cluster, client) = start(1).await;
    let ways = [
        tx().disable_capture("dbo_t"),
        tx().disable_table_capture("t"),
        tx().disable_database_capture(),
    ];
    for (id, disable) in (0..).step_by(10).zip(ways) {
        let old = commit(&client, insert(id, "old")).await;
        let position = client.read_changes(read(Start::oldest())).await.unwrap().position;
        let mut subscription = client.subscribe(read(Start::now())).await.unwrap().changes();
        commit(&client, disable).await;
        refused(within("the end", subscription.try_next()).await, Reason::UnknownInstance);
        refused(client.read_changes(read(Start::oldest())).await, Reason::UnknownInstance);

        let missed = insert(id + 1, "missed").enable_database_capture().enable_capture("t");
        commit(&client, missed.insert("t", [row![id + 2, "new"]])).await;
        assert_eq!(history(&client, "dbo_t").await, [format!("insert {},new", id + 2)]);
        refused(
            client.read_changes(read(Start::position(position))).await,
            Reason::PositionDiverged,
        );
        refused(client.read_changes(read(Start::lsn(old))).await, Reason::LsnExpired);
    }
}
