//! Results that are read a few rows at a time.

use sillage_pgwire::limits::UNREAD_BYTES;
use tokio_postgres::Row;

use crate::{
    raw::*,
    server::{Server, code},
};

fn ids(rows: Result<Vec<Row>, tokio_postgres::Error>) -> Vec<i32> {
    rows.unwrap().iter().map(|row| row.get("id")).collect()
}

#[tokio::test]
async fn a_suspended_portal_makes_only_the_rows_that_are_asked_for() {
    let server = Server::start().await;
    let mut client = server.client().await;
    let transaction = client.transaction().await.unwrap();
    let portal = transaction.bind("ROWS 1000 1", &[]).await.unwrap();
    assert_eq!(ids(transaction.query_portal(&portal, 2).await), [0, 1]);
    assert_eq!(ids(transaction.query_portal(&portal, 2).await), [2, 3]);
    assert_eq!(server.seen.borrow().rows_made, 5);
    assert_eq!(ids(transaction.query_portal(&portal, 0).await), Vec::from_iter(4..1000));
    assert!(ids(transaction.query_portal(&portal, 2).await).is_empty());
}

#[tokio::test]
async fn portals_and_statements_take_turns() {
    let server = Server::start().await;
    let mut client = server.client().await;
    let transaction = client.transaction().await.unwrap();
    let first = transaction.bind("ROWS 5 1", &[]).await.unwrap();
    let second = transaction.bind("ROWS 3 1", &[]).await.unwrap();
    assert_eq!(ids(transaction.query_portal(&first, 2).await), [0, 1]);
    assert_eq!(ids(transaction.query_portal(&second, 1).await), [0]);
    assert_eq!(ids(transaction.query_portal(&first, 2).await), [2, 3]);
    assert_eq!(transaction.execute("INSERT", &[]).await.unwrap(), 3);
    assert_eq!(ids(transaction.query_portal(&second, 5).await), [1, 2]);
    assert_eq!(ids(transaction.query_portal(&first, 2).await), [4]);
}

#[tokio::test]
async fn too_many_unread_rows_fail_their_portal_and_nothing_else() {
    let server = Server::start().await;
    let mut client = server.client().await;
    let transaction = client.transaction().await.unwrap();
    let portal = transaction.bind(&format!("ROWS 70 {}", UNREAD_BYTES / 64), &[]).await.unwrap();
    assert_eq!(ids(transaction.query_portal(&portal, 1).await), [0]);
    assert_eq!(transaction.execute("INSERT", &[]).await.unwrap(), 3);
    assert_eq!(code(transaction.query_portal(&portal, 1).await), "54000");
}

#[tokio::test]
async fn closing_a_portal_early_leaves_its_transaction_open() {
    let server = Server::start().await;
    let mut raw = Raw::log_in(&server).await;
    raw.ask([query("BEGIN")]).await;
    let open = [parse("", "ROWS 9 1"), bind("p", ""), execute("p", 1), sync()];
    assert_eq!(raw.ask(&open).await, "1 2 D(0) s Z(T)");
    assert_eq!(raw.ask([message(b'C', b"Pp\0"), sync()]).await, "3 Z(T)");
    assert_eq!(raw.ask(&open).await, "1 2 D(0) s Z(T)");
    assert_eq!(raw.ask([query("COMMIT")]).await, "C(COMMIT) Z(I)");
    assert_eq!(raw.ask([execute("p", 1), sync()]).await, "E(34000) Z(I)");
}

#[tokio::test]
async fn outside_a_transaction_a_sync_ends_a_portal_and_tells_of_its_failure() {
    let server = Server::start().await;
    let mut raw = Raw::log_in(&server).await;
    let open = |sql| [parse("", sql), bind("p", ""), execute("p", 1), sync()];
    assert_eq!(raw.ask(open("ROWS 9 1")).await, "1 2 D(0) s Z(I)");
    assert_eq!(raw.ask([execute("p", 1), sync()]).await, "E(34000) Z(I)");
    assert_eq!(raw.ask(open("ROWS 9 1; FAIL")).await, "1 2 D(0) s E(23505) Z(I)");
}
