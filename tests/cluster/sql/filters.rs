//! Filters of reads and consumers, which run on the server.

use super::*;

const READ: &str = "ChangeService/ReadChanges";

/// A read of all changes of `t` that pass a filter.
pub(super) fn request(filter: ChangeFilter) -> ReadChangesRequest {
    ReadChangesRequest {
        instances: names(["dbo_t"]),
        from: Some(Start::oldest()),
        filters: vec![filter],
        ..Default::default()
    }
}

fn condition(condition: &str) -> ChangeFilter {
    ChangeFilter { condition: condition.into(), ..Default::default() }
}

/// Has one row of `t (id, v, n)` cross `n > 10` in both directions, and another end beyond it.
async fn start_with_changes() -> (Cluster, Client, Sql) {
    let cluster = Cluster::start(BINARY, 1).await;
    let (client, sql) = (cluster.client(), Sql::open(&cluster[0]).await);
    sql.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text, n int);
        EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_enable_table 'dbo', 't', @role_name = NULL;
        INSERT INTO t VALUES (1, 'a', 5); UPDATE t SET n = 20; UPDATE t SET v = 'b';
        UPDATE t SET n = NULL; DELETE FROM t; INSERT INTO t VALUES (2, 'c', 30)",
    )
    .await;
    (cluster, client, sql)
}

const LARGE: [&str; 4] =
    ["insert 1,a,20", "update 1,a,20 -> 1,b,20", "delete 1,b,20", "insert 2,c,30"];

/// Reads to the end, a page at a time.
async fn filtered(caller: &Caller, mut request: ReadChangesRequest) -> Result<Vec<String>> {
    let mut changes = Vec::new();
    loop {
        let page = caller.call::<ReadChangesResponse>(READ, request.clone()).await?.page.unwrap();
        changes.extend(describe_pages([&page]));
        if !page.more {
            return Ok(changes);
        }
        request.from = Some(Start::position(page.position));
    }
}

#[tokio::test]
async fn a_read_filters_rows_columns_and_kinds() {
    let (cluster, client, sql) = start_with_changes().await;
    let caller = Caller::new(&cluster[0]);
    let through = async |filter| filtered(&caller, request(filter)).await;
    assert_eq!(through(condition("n > 10")).await.unwrap(), LARGE);
    let limits = Some(PageLimits { max_rows: Some(1), max_bytes: None });
    let paged = ReadChangesRequest { limits, ..request(condition("N > 10")) };
    assert_eq!(filtered(&caller, paged).await.unwrap(), LARGE);

    let narrow = ChangeFilter { columns: names(["v"]), ..Default::default() };
    let expected = ["insert 1,a", "update 1,a -> 1,b", "delete 1,b", "insert 2,c"];
    assert_eq!(through(narrow.clone()).await.unwrap(), expected);
    let page = caller.call::<ReadChangesResponse>(READ, request(narrow)).await.unwrap().page;
    let Page { schemas, changes, .. } = page.unwrap();
    assert_eq!((schemas[0].columns.len(), &*changes[0].update_mask), (2, &[0b11][..]));

    // The condition comes first, and can use a column that is left out.
    let kinds = vec![ChangeKind::Delete.into()];
    let leaving = ChangeFilter { kinds, columns: names(["v"]), ..condition("n > 10") };
    assert_eq!(through(leaving).await.unwrap(), ["delete 1,b"]);

    let from = Some(Start::after_lsn(client.bounds(["dbo_t"]).await.unwrap().max_lsn));
    sql.run("UPDATE t SET n = 40; UPDATE t SET n = 1; INSERT INTO t VALUES (3, 'd', 2)").await;
    let mode = ReadMode::Net.into();
    let net = ReadChangesRequest { from, mode, ..request(condition("n > 10")) };
    // As any net delete, it has the row as that was when it went.
    assert_eq!(filtered(&caller, net).await.unwrap(), ["delete 2,c,40"]);

    refused(through(condition("nowhere > 1")).await, Reason::UnknownColumn);
    refused(through(condition("n >")).await, Reason::InvalidSql);
    refused(through(condition("n > 1; DELETE FROM t")).await, Reason::InvalidSql);
    assert!(through(condition("id IN (SELECT id FROM t)")).await.is_err());
    let unknown = ChangeFilter { columns: names(["nowhere"]), ..Default::default() };
    refused(through(unknown).await, Reason::UnknownColumn);
}

#[tokio::test]
async fn a_subscription_filters_and_a_consumer_keeps_its_filter() {
    let (mut cluster, client, _) = start_with_changes().await;
    let caller = Caller::new(&cluster[0]);
    let ReadChangesRequest { instances, from, filters, .. } = request(condition("n > 10"));
    let subscribe = SubscribeRequest {
        instances: instances.clone(),
        from: from.clone(),
        to: Some(End::lsn(client.bounds(["dbo_t"]).await.unwrap().max_lsn)),
        filters: filters.clone(),
        ..Default::default()
    };
    let answers = caller.all::<SubscribeResponse>("ChangeService/Subscribe", subscribe).await;
    assert_eq!(describe_pages(answers.unwrap().iter().flat_map(|answer| &answer.page)), LARGE);

    let create = CreateConsumerRequest {
        name: "large".into(),
        instances,
        start: from,
        filters: filters.clone(),
        ..Default::default()
    };
    caller.call::<()>("ConsumerService/CreateConsumer", create).await.unwrap();
    cluster.kill_all();
    cluster.start_all().await;
    let mut consumer = client.acquire_consumer("large").await.unwrap();
    assert_eq!(consumer.consumer().filters, filters);
    assert_eq!(describe_pages(&consumer.pull(Pull::new()).await), LARGE);

    // A page with nothing that passes still moves the consumer on.
    commit(&client, tx().insert("t", [row![3, "d", 1]])).await;
    let page = consumer.pull(Pull::new()).await.unwrap();
    assert_eq!(describe_pages([&page]), NONE);
    consumer.commit(&page.position).await.unwrap();
    assert_eq!(client.get_consumer("large").await.unwrap().lag_changes, 0);
}

#[tokio::test]
async fn a_filter_gives_the_same_after_its_column_has_passed_its_name_on() {
    let (cluster, _, sql) = start_with_changes().await;
    sql.run("ALTER TABLE t RENAME COLUMN n TO m; UPDATE t SET m = 1; ALTER TABLE t ADD n int")
        .await;
    let changes = filtered(&Caller::new(&cluster[0]), request(condition("n > 10"))).await.unwrap();
    let rows = Vec::from_iter(changes.iter().filter(|change| !change.starts_with("schema")));
    assert_eq!(rows, [&LARGE[..], &["delete 2,c,30"]].concat());
}
