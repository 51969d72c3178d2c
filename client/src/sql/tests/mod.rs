//! What is sent, how often and with which login, and what is left of a session after a failure.

mod node;

use self::node::Node;
use super::*;
use crate::{new_request_id, row, v1::TransactionState};

/// A client whose first node is flaky.
async fn cluster() -> (Client, [Node; 2]) {
    let nodes = [Node::start(true).await, Node::start(false).await];
    (Client::new(nodes.iter().map(|node| &node.address)).unwrap(), nodes)
}

fn commands(results: Result<Vec<StatementResult>>) -> Vec<String> {
    results.unwrap().into_iter().map(|result| result.command).collect()
}

#[tokio::test]
async fn every_kind_of_call_carries_the_login() {
    let node = Node::start(false).await;
    let client = Client::builder([&node.address]).token("t").build().unwrap();
    client.sql("a").await.unwrap();
    client.with_database("other").session().await.unwrap();
    assert_eq!(node.calls(), ["ListDatabases Bearer t", "Execute Bearer t", "Session Bearer t"]);
}

#[tokio::test]
async fn values_are_bound_in_order_and_by_name() {
    let (client, _nodes) = cluster().await;
    let sql = Sql::new("new echo").bind(1).bind_named("@a", "x").bind_named("b", true);
    let alone = client.sql(sql.clone()).await.unwrap();
    assert_eq!(Vec::from_iter(alone[0].columns.iter().map(|column| &column.name)), ["", "a", "b"]);
    assert_eq!(alone[0].rows, [row![1, "x", true]]);
    assert_eq!(client.session().await.unwrap().sql(sql).await.unwrap(), alone);
}

#[tokio::test]
async fn text_with_no_request_id_is_sent_once() {
    let (client, [first, second]) = cluster().await;
    let error = client.sql("a flake").await.unwrap_err();
    assert!(error.is_retryable() && error.message.contains("may have run"), "{error}");
    assert_eq!(first.calls(), ["ListDatabases", "Execute"]);
    assert!(second.calls().is_empty());
    assert_eq!(commands(client.sql("a flake").await), ["a", "flake"], "the next call moves on");
}

#[tokio::test]
async fn a_retry_keeps_no_result_of_the_broken_attempt() {
    let (client, nodes) = cluster().await;
    let sql = Sql::new("a flake").request_id(new_request_id());
    assert_eq!(commands(client.sql(sql).await), ["a", "flake"]);
    assert_eq!(nodes.map(|node| node.calls()), [["Execute"], ["Execute"]]);
}

#[tokio::test]
async fn a_stream_gives_the_parts_before_its_error() {
    let (client, _nodes) = cluster().await;
    let mut parts = client.sql_stream("a fail").await.unwrap();
    assert!(matches!(parts.try_next().await, Ok(Some(SqlPart::Done(_)))));
    assert_eq!(parts.try_next().await.unwrap_err().reason, Reason::Raised);
    assert_eq!(parts.try_next().await, Ok(None));
    assert_eq!(client.sql_stream("").await.unwrap().try_next().await, Ok(None));
}

#[tokio::test]
async fn a_session_outlives_a_failure_and_a_text_that_was_not_read() {
    let (client, _nodes) = cluster().await;
    let mut session = client.with_database("shop").session().await.unwrap();
    assert_eq!(session.sql("begin fail").await.unwrap_err().reason, Reason::Raised);
    assert_eq!((session.database(), session.transaction()), ("shop", TransactionState::Open));
    let _unread = session.run("a fail").await.unwrap();
    assert_eq!(commands(session.sql("b").await), ["b"]);
    assert!(!session.is_broken());
}

#[tokio::test]
async fn a_cancel_ends_only_the_running_text() {
    let (client, _nodes) = cluster().await;
    let mut session = client.session().await.unwrap();
    let canceller = session.canceller();
    let mut running = session.run("wait").await.unwrap();
    assert_eq!(running.try_next().await, Ok(Some(SqlPart::Notice("waiting".into()))));
    canceller.cancel().await;
    assert_eq!(running.try_next().await.unwrap_err().reason, Reason::Canceled);
    canceller.cancel().await;
    assert_eq!(commands(session.sql("a").await), ["a"]);
}

#[tokio::test]
async fn a_broken_session_sends_nothing_more() {
    let (client, [_, second]) = cluster().await;
    let mut session = client.session().await.unwrap();
    assert!(session.sql("die").await.unwrap_err().message.contains("may have run"));
    assert!(session.is_broken());
    assert!(session.sql("a").await.unwrap_err().message.contains("was not sent"));
    assert!(second.calls().is_empty());
}

#[tokio::test]
async fn a_session_needs_its_database_and_takes_no_request_id() {
    let (client, _nodes) = cluster().await;
    let error = client.with_database("unknown").session().await.unwrap_err();
    assert_eq!(error.reason, Reason::UnknownDatabase);
    let sql = Sql::new("a").request_id(new_request_id());
    let error = client.session().await.unwrap().sql(sql).await.unwrap_err();
    assert_eq!(error.reason, Reason::InvalidRequest);
}

#[tokio::test]
async fn calls_can_run_on_tasks_of_their_own() {
    let (client, _nodes) = cluster().await;
    let task = tokio::spawn(async move {
        client.sql("a").await?;
        client.sql_stream("b").await?.try_next().await?;
        client.session().await?.sql("c").await
    });
    assert_eq!(commands(task.await.unwrap()), ["c"]);
}
