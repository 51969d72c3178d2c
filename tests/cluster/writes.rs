//! Transactions: what each operation does to rows and to the change stream, and how it fails.

use futures_util::future::join_all;

use crate::support::*;

/// `users (id, email, name)`, with the unique index `by_email`.
fn users() -> Transaction {
    let create = CreateTable {
        table: "users".into(),
        columns: vec![int("id"), text("email"), text("name")],
        primary_key: names(["id"]),
        unique_indexes: vec![UniqueIndex { name: "by_email".into(), columns: names(["email"]) }],
        if_not_exists: false,
        ..Default::default()
    };
    tx().operation(Kind::CreateTable(create))
}

#[tokio::test]
async fn operations_see_those_before_them_and_are_counted() {
    let (_cluster, client) = start(1).await;
    let transaction = tx()
        .insert("t", [row![1, "a"], row![2, "b"]])
        .insert_columns("t", ["id"], [row![3]])
        .update("t", ["v"], [(row![1], row!["a"]), (row![2], row!["c"]), (row![9], row!["x"])])
        .upsert("t", [row![3, "d"], row![4, "e"], row![4, "f"]])
        .upsert_columns("t", ["id"], [row![4], row![5]])
        .delete("t", [row![1], row![9]]);
    let done = client.write(transaction).await.unwrap();
    assert_eq!((done.inserted, done.updated, done.deleted), (5, 5, 1));
    assert_eq!(rows(&client, "t").await, ["2,c", "3,d", "4,f", "5,NULL"]);
    let expected = [
        "insert 1,a",
        "insert 2,b",
        "insert 3,NULL",
        "update 2,b -> 2,c",
        "update 3,NULL -> 3,d",
        "insert 4,e",
        "update 4,e -> 4,f",
        "insert 5,NULL",
        "delete 1,a",
    ];
    assert_eq!(history(&client, "dbo_t").await, expected);
}

#[tokio::test]
async fn a_refusal_names_its_place_and_leaves_nothing() {
    let (cluster, client) = start(3).await;
    commit(&client, captured_table("u").insert("t", [row![1, "a"], row![2, "b"]])).await;
    let follower = cluster[cluster.leader_and_follower().await.1].client();
    let begin = || tx().insert("u", [row![1, "lost"]]).create_table("lost", [int("id")], NONE);
    let then_insert = |second: Row| begin().insert("t", [row![8, "lost"], second]);
    let twice = [(row![1], row!["x"]), (row![1], row!["y"])];
    for (transaction, reason, row, column) in [
        (then_insert(row![1, "x"]), Reason::DuplicateKey, Some(1), None),
        (then_insert(row![8, "x"]), Reason::DuplicateKey, Some(1), None),
        (then_insert(row!["nine", "x"]), Reason::InvalidValue, Some(1), Some("id")),
        (then_insert(row![Value::NULL, "x"]), Reason::InvalidValue, Some(1), Some("id")),
        (then_insert(row![9]), Reason::InvalidRequest, Some(1), None),
        (begin().update("t", ["id"], [(row![1], row![2])]), Reason::DuplicateKey, Some(0), None),
        (begin().update("t", ["v"], twice), Reason::InvalidRequest, Some(1), None),
        (begin().delete("t", [row![1, 2]]), Reason::InvalidRequest, Some(0), None),
        (begin().upsert_columns("t", ["v"], [row!["x"]]), Reason::InvalidRequest, None, None),
        (begin().insert_columns("t", ["w"], [row![1]]), Reason::UnknownColumn, None, None),
        (begin().insert("nowhere", [row![1]]), Reason::UnknownTable, None, None),
        (begin().check_absent("t", row![1]), Reason::CheckFailed, None, None),
    ] {
        let error = refused(follower.write(transaction).await, reason);
        assert_eq!((error.fact("operation"), error.fact("row")), (Some(2), row), "{error}");
        if let Some(column) = column {
            assert_eq!(error.facts["column"], column);
        }
    }
    assert_eq!(rows(&client, "t").await, ["1,a", "2,b"]);
    assert_eq!(history(&client, "dbo_u").await, NONE);
    refused(client.get_table("lost").await, Reason::UnknownTable);
}

#[tokio::test]
async fn keys_shift_and_swap_as_deletes_then_inserts() {
    let (_cluster, client) = start(1).await;
    let lsn = commit(&client, tx().insert("t", [row![1, "a"], row![2, "b"]])).await;
    commit(&client, tx().update("t", ["id"], [(row![1], row![2]), (row![2], row![3])])).await;
    commit(&client, tx().update("t", ["id"], [(row![2], row![3]), (row![3], row![2])])).await;
    let unchanged = client.write(tx().update("t", ["id"], [(row![2], row![2])])).await.unwrap();
    assert_eq!(unchanged.updated, 1);
    assert_eq!(rows(&client, "t").await, ["2,b", "3,a"]);
    let shift = ["delete 1,a", "delete 2,b", "insert 2,a", "insert 3,b"];
    let swap = ["delete 2,a", "delete 3,b", "insert 3,a", "insert 2,b"];
    assert_eq!(changes(&client, read(Start::after_lsn(lsn))).await, [shift, swap].concat());
}

#[tokio::test]
async fn a_table_with_no_key_keeps_equal_rows_in_order_of_insertion() {
    let (_cluster, client) = start(1).await;
    let twin = || row![2, Value::NULL];
    let create = tx().create_table("bag", [int("n"), text("v")], NONE).enable_capture("bag");
    let lsn = commit(&client, create.insert("bag", [row![3, "c"], twin(), twin(), twin()])).await;
    commit(&client, tx().insert("bag", [row![1, "a"]]).delete("bag", [twin()])).await;
    commit(&client, tx().update("bag", ["v"], [(row![3, "c"], row!["d"])])).await;
    assert_eq!(rows(&client, "bag").await, ["3,d", "2,NULL", "2,NULL", "1,a"]);
    assert!(client.get("bag", twin()).await.unwrap().is_some());

    let read = Read::new(["dbo_bag"], Start::after_lsn(lsn));
    let expected = ["insert 1,a", "delete 2,NULL", "update 3,c -> 3,d"];
    assert_eq!(changes(&client, read.clone()).await, expected);
    let net = client.read_changes(read.mode(ReadMode::Net)).await;
    assert_eq!(refused(net, Reason::NetUnsupported).facts["instance"], "dbo_bag");
}

#[tokio::test]
async fn a_unique_index_refuses_twins_but_not_nulls_and_finds_rows() {
    let (_cluster, client) = start(1).await;
    let people = [row![1, "a@x", "Ada"], row![2, "b@x", "Bo"]];
    let nameless = tx().insert_columns("users", ["id"], [row![3], row![4]]);
    commit(&client, users().insert("users", people)).await;
    commit(&client, nameless).await;
    let email = |id, email| (row![id], row![email]);
    for twin in [
        tx().insert("users", [row![5, "a@x", "Al"]]),
        tx().upsert("users", [row![2, "a@x", "Bo"]]),
        tx().update("users", ["email"], [email(3, "c@x"), email(4, "c@x")]),
    ] {
        refused(client.write(twin).await, Reason::DuplicateKey);
    }
    commit(&client, tx().update("users", ["email"], [email(1, "b@x"), email(2, "a@x")])).await;
    let found = client.get_by_index("users", "by_email", row!["a@x"]).await.unwrap();
    assert_eq!(found.unwrap().row, Some(row![2, "a@x", "Bo"]));
    refused(client.get_by_index("users", "by_name", row!["Bo"]).await, Reason::UnknownIndex);

    let (table, index) = (|| "users".to_owned(), || "by_email".to_owned());
    let moved = vec![RowUpdate { key: Some(row!["a@x"]), values: Some(row![7]) }];
    let update = Update { table: table(), columns: names(["id"]), rows: moved, index: index() };
    let (columns, renamed) = (names(["email", "name"]), vec![row!["a@x", "Bob"]]);
    let upsert = Upsert { table: table(), columns, rows: renamed, index: index() };
    let delete = Delete { table: table(), keys: vec![row!["b@x"]], index: index() };
    let by_index = [Kind::Update(update), Kind::Upsert(upsert), Kind::Delete(delete)];
    commit(&client, by_index.into_iter().fold(tx(), Transaction::operation)).await;
    commit(&client, tx().insert("users", [row![8, "b@x", "Bea"]])).await;
    let expected = ["3,NULL,NULL", "4,NULL,NULL", "7,a@x,Bob", "8,b@x,Bea"];
    assert_eq!(rows(&client, "users").await, expected);
}

#[tokio::test]
async fn checks_compare_in_the_order_of_the_type() {
    use CompareOperator::*;
    let (_cluster, client) = start(1).await;
    let create = tx().create_table("p", [int("id"), Column::new("n", TypeKind::Decimal)], ["id"]);
    let lsn = commit(&client, create.insert("p", [row![1, "9.50"], row![2, Value::NULL]])).await;
    let compare = |id, operator, n: Option<&str>| tx().check_value("p", row![id], "n", operator, n);
    for (check, holds) in [
        (tx().check_exists("p", row![1]), true),
        (tx().check_exists("p", row![3]), false),
        (tx().check_absent("p", row![3]), true),
        (tx().delete("p", [row![1]]).check_exists("p", row![1]), false),
        (tx().check_lsn("p", row![1], lsn), true),
        (tx().check_lsn("p", row![1], lsn.previous()), false),
        (compare(1, Equal, Some("9.5")), true),
        (compare(1, NotEqual, Some("9.5")), false),
        (compare(1, Less, Some("10")), true),
        (compare(1, Less, Some("9.5")), false),
        (compare(1, LessOrEqual, Some("9.5")), true),
        (compare(1, Greater, Some("10")), false),
        (compare(1, GreaterOrEqual, Some("-10")), true),
        (compare(1, NotEqual, None), true),
        (compare(2, Equal, None), true),
        (compare(2, Less, Some("1")), false),
        (compare(2, Greater, Some("1")), false),
        (compare(3, NotEqual, Some("1")), false),
    ] {
        let outcome = client.write(&check).await.map(drop).map_err(|error| error.reason);
        assert_eq!(outcome, holds.then_some(()).ok_or(Reason::CheckFailed), "{check:?}");
    }
}

#[tokio::test]
async fn checked_increments_on_all_nodes_at_once_lose_none() {
    let (cluster, client) = start(3).await;
    commit(&client, insert(1, "0")).await;
    let count_to_ten = async |client: Client| {
        let mut done = 0;
        while done < 10 {
            let stored = client.get("t", row![1]).await.unwrap().unwrap();
            let n: i64 = stored.row.unwrap().values[1].to_string().parse().unwrap();
            let check = tx().check_lsn("t", row![1], stored.lsn.parse().unwrap());
            match client.write(check.upsert("t", [row![1, (n + 1).to_string()]])).await {
                Ok(_) => done += 1,
                lost => drop(refused(lost, Reason::CheckFailed)),
            }
        }
    };
    join_all((0..6).map(|n| count_to_ten(cluster[n % 3].client()))).await;
    let steps = Vec::from_iter((0..60).map(|n| format!("update 1,{n} -> 1,{}", n + 1)));
    assert_eq!(history(&client, "dbo_t").await[1..], steps);
}

#[tokio::test]
async fn a_write_on_one_node_is_read_at_once_on_the_others() {
    let (cluster, _) = start(3).await;
    let clients = Vec::from_iter(cluster.nodes.iter().map(|node| node.client()));
    for n in 0..30 {
        let lsn = commit(&clients[n % 3], insert(n as i64, "a")).await;
        let (row, changes) = tokio::join!(
            clients[(n + 1) % 3].get("t", row![n as i64]),
            changes(&clients[(n + 2) % 3], read(Start::lsn(lsn)))
        );
        assert_eq!(row.unwrap().unwrap().lsn, lsn.to_string());
        assert_eq!(changes, [format!("insert {n},a")]);
    }
}

#[tokio::test]
async fn a_scan_takes_inclusive_bounds_and_leading_columns() {
    let (_cluster, client) = start(1).await;
    let create = tx().create_table("lines", [text("v"), int("a"), int("b")], ["a", "b"]);
    let grid = (1..=3).flat_map(|a| (1..=2).map(move |b| row!["x", a, b]));
    commit(&client, create.insert("lines", grid)).await;
    let scan = || Scan::new("lines").max_rows(2);
    for (scan, expected) in [
        (scan().from_key(row![3]), &["x,3,1", "x,3,2"][..]),
        (scan().to_key(row![1]), &["x,1,1", "x,1,2"]),
        (scan().from_key(row![1, 2]).to_key(row![3, 1]), &["x,1,2", "x,2,1", "x,2,2", "x,3,1"]),
        (scan().from_key(row![2]).to_key(row![2]).max_bytes(1), &["x,2,1", "x,2,2"]),
        (scan().from_key(row![4]), &[]),
    ] {
        assert_eq!(scanned(&client, scan).await, expected);
    }
    let first = client.scan(scan()).try_next().await.unwrap().unwrap();
    assert_eq!((first.rows.len(), first.columns.len()), (2, 3));
    refused(client.scan(scan().page_token("junk")).try_next().await, Reason::InvalidRequest);
}

#[tokio::test]
async fn a_malformed_operation_is_refused_and_writes_nothing() {
    use prost::Message;

    #[derive(Message)]
    struct Raw {
        #[prost(bytes = "vec", repeated, tag = "2")]
        operations: Vec<Vec<u8>>,
    }

    let (cluster, client) = start(1).await;
    let one = Insert { table: "t".into(), columns: Vec::new(), rows: vec![row![1, "a"]] };
    let good = Operation { kind: Some(operation::Kind::Insert(one)) }.encode_to_vec();
    let not_text = [&good[..good.len() - 1], &[0xFF]].concat();
    for bad in [not_text, good[..good.len() - 1].to_vec()] {
        let mut grpc = tonic::client::Grpc::new(cluster[0].channel());
        grpc.ready().await.unwrap();
        let request = tonic::Request::new(Raw { operations: vec![good.clone(), bad] });
        let codec = sillage_proto::codec::SliceCodec::<Raw, WriteResponse>::default();
        let path = "/sillage.v1.TableService/Write".parse().unwrap();
        let answer = grpc.unary(request, path, codec).await.map_err(Error::from);
        assert!(refused(answer, Reason::InvalidRequest).message.contains("malformed"));
    }
    assert_eq!(rows(&client, "t").await, NONE);
}
