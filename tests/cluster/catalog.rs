//! Databases, schemas, table definitions and the matching of names.

use crate::support::*;

#[tokio::test]
async fn databases_are_apart_and_take_all_that_they_hold_with_them() {
    let (_cluster, main) = start(1).await;
    let shop = main.with_database("SHOP");
    refused(shop.list_tables().await, Reason::UnknownDatabase);
    refused(shop.write(insert(1, "a")).await, Reason::UnknownDatabase);
    main.create_database("shop").await.unwrap();
    refused(main.create_database("shop").await, Reason::AlreadyExists);
    main.create_database_if_not_exists("shop").await.unwrap();
    let days = |days: i64| Some(sillage_proto::Duration { seconds: days * 86_400, nanos: 0 });
    let database = |name: &str, capture_enabled| Database {
        name: name.into(),
        capture_enabled,
        schemas: names(["dbo"]),
        retention: Some(sillage_proto::v1::Retention {
            max_age: days(3),
            max_hold: days(4),
            max_bytes: None,
        }),
        capture_job: Some(Default::default()),
    };
    let listed = main.list_databases().await.unwrap();
    assert_eq!(listed, [database("main", true), database("shop", false)]);

    commit(&shop, captured_table("t").insert("t", [row![1, "shop"]])).await;
    commit(&main, insert(1, "main")).await;
    shop.create_consumer("c", ["dbo_t"], Start::oldest()).await.unwrap();
    assert_eq!(history(&shop, "dbo_t").await, ["insert 1,shop"]);
    assert_eq!(main.list_consumers().await.unwrap(), []);

    refused(main.drop_database("main").await, Reason::InUse);
    main.drop_database("shop").await.unwrap();
    refused(main.drop_database("shop").await, Reason::UnknownDatabase);
    main.drop_database_if_exists("shop").await.unwrap();
    main.create_database("shop").await.unwrap();
    assert_eq!(shop.list_tables().await.unwrap(), []);
    assert_eq!(shop.list_instances().await.unwrap(), []);
    assert_eq!(shop.list_consumers().await.unwrap(), []);
    assert_eq!(history(&main, "dbo_t").await, ["insert 1,main"]);
}

#[tokio::test]
async fn a_table_is_described_and_its_id_is_never_used_again() {
    let (_cluster, client) = start(1).await;
    commit(&client, insert(1, "a")).await;
    let old = client.get_table("t").await.unwrap();
    let columns = [Column { id: 1, ..int("id").required() }, Column { id: 2, ..text("v") }];
    assert_eq!((&*old.schema, &*old.name, old.version), ("dbo", "t", 1));
    assert_eq!((&old.columns[..], &old.primary_key), (&columns[..], &names(["id"])));

    commit(&client, tx().drop_table("t").create_table("t", [int("id")], ["id"])).await;
    assert_ne!(client.get_table("t").await.unwrap().id, old.id);
    assert_eq!(rows(&client, "t").await, NONE);
    assert_eq!(client.list_instances().await.unwrap(), []);
}

#[tokio::test]
async fn names_match_in_any_case_and_may_be_quoted() {
    let (_cluster, client) = start(1).await;
    let create = tx().create_schema("Sales").create_table("sales.[Q1.Orders]", [int("ID")], ["id"]);
    commit(&client, create.insert_columns("\"SALES\".\"q1.orders\"", ["Id"], [row![7]])).await;
    commit(&client, tx().insert("DBO.T", [row![1, "a"]])).await;
    assert_eq!(rows(&client, "[Sales].[Q1.Orders]").await, ["7"]);
    assert_eq!(history(&client, "DBO_T").await, ["insert 1,a"]);
    let tables = client.list_tables().await.unwrap();
    let mut listed = Vec::from_iter(tables.iter().map(|table| (&*table.schema, &*table.name)));
    listed.sort();
    assert_eq!(listed, [("Sales", "Q1.Orders"), ("dbo", "t")]);
}

#[tokio::test]
async fn a_bad_definition_is_refused_with_its_reason() {
    let (_cluster, client) = start(1).await;
    commit(&client, tx().create_schema("s").create_table("s.u", [int("id")], NONE)).await;
    let table = |columns: &[Column], key: &str| tx().create_table("x", columns.to_vec(), [key]);
    let untyped = Column { name: "id".into(), ..Column::default() };
    for (transaction, reason) in [
        (tx().create_schema("s"), Reason::AlreadyExists),
        (tx().create_schema("cdc"), Reason::InvalidRequest),
        (tx().create_schema("information_schema"), Reason::InvalidRequest),
        (tx().drop_schema("s"), Reason::InUse),
        (tx().drop_table("t").drop_schema("dbo"), Reason::InUse),
        (tx().drop_schema("nowhere"), Reason::UnknownSchema),
        (tx().create_table("nowhere.x", [int("id")], NONE), Reason::UnknownSchema),
        (tx().create_table("t", [int("id")], NONE), Reason::AlreadyExists),
        (tx().create_table("x", [], NONE), Reason::InvalidRequest),
        (table(&[int("id")], "other"), Reason::UnknownColumn),
        (table(&[int("id"), int("__$operation")], "id"), Reason::InvalidRequest),
        (table(&[untyped], "id"), Reason::InvalidRequest),
        (tx().drop_table("x"), Reason::UnknownTable),
    ] {
        let error = client.write(&transaction).await.unwrap_err();
        assert_eq!(error.reason, reason, "{error}\n{transaction:?}");
    }

    let (table, columns) = ("t".to_owned(), vec![int("other")]);
    let create = CreateTable { table, columns, if_not_exists: true, ..Default::default() };
    let harmless = tx()
        .operation(Kind::CreateTable(create))
        .operation(Kind::CreateSchema(CreateSchema { name: "s".into(), if_not_exists: true }))
        .operation(Kind::DropSchema(DropSchema { name: "x".into(), if_exists: true }))
        .operation(Kind::DropTable(DropTable { table: "x".into(), if_exists: true }));
    let before = client.list_tables().await.unwrap();
    commit(&client, harmless).await;
    assert_eq!((before.len(), client.list_tables().await.unwrap()), (2, before));
    commit(&client, tx().drop_table("s.u").drop_schema("s")).await;
    assert_eq!(client.list_databases().await.unwrap()[0].schemas, ["dbo"]);
}
