//! Pages of all changes: their order, where they are cut, and going on from their positions.

use sillage_client::v1::change_service_client::ChangeServiceClient;

use crate::support::*;

#[tokio::test]
async fn a_read_resumes_inside_a_transaction_on_a_new_connection_to_another_node() {
    let (cluster, client) = start(3).await;
    let before = commit(&client, tx().insert("t", (0..10).map(|id| row![id, "a"]))).await;
    let shift = tx().update("t", ["id"], (0..10).map(|id| (row![id], row![id + 100])));
    let lsn = commit(&client, shift).await;

    let (mut from, mut seen) = (Start::after_lsn(before), Vec::new());
    for node in (0..3).cycle() {
        let page = cluster[node].client().read_changes(read(from).max_rows(3)).await.unwrap();
        seen.extend(page.changes.iter().map(|change| (change.seqval, describe(change))));
        let is_inside = seen.len() < 20;
        assert_eq!(
            (page.partial_transaction, page.through_lsn < lsn.to_string()),
            (is_inside, is_inside)
        );
        assert_eq!(page.changes.len(), if is_inside { 3 } else { 2 });
        if !is_inside {
            break;
        }
        from = Start::position(page.position);
    }
    let deletes = (0..10).map(|id| format!("delete {id},a"));
    let inserts = (100..110).map(|id| format!("insert {id},a"));
    assert_eq!(seen, Vec::from_iter((1..).zip(deletes.chain(inserts))));
}

#[tokio::test]
async fn a_page_ends_with_a_transaction_and_reads_the_same_on_every_node() {
    let (cluster, client) = start(3).await;
    commit(&client, captured_table("u")).await;
    let (mut expected, mut last) = (Vec::new(), Lsn::ZERO);
    for size in [2, 1, 2, 3, 6, 1] {
        let mut transaction = tx();
        for _ in 0..size {
            let id = expected.len();
            let table = ["u", "t"][id % 2];
            transaction = transaction.insert(table, [row![id as i64, table]]);
            expected.push(format!("insert {id},{table}"));
        }
        last = commit(&client, transaction).await;
    }
    let closed = Read::new(["dbo_t", "dbo_u"], Start::oldest()).to(End::lsn(last)).max_rows(4);
    let first = pages(&client, closed.clone()).await;
    assert_eq!(describe_pages(&first), expected);
    let cuts =
        Vec::from_iter(first.iter().map(|page| (page.changes.len(), page.partial_transaction)));
    assert_eq!(cuts, [(3, false), (2, false), (3, false), (4, true), (3, false)]);

    commit(&client, set(1, "later")).await;
    for node in &cluster.nodes {
        assert_eq!(pages(&node.client(), closed.clone()).await, first);
    }
}

#[tokio::test]
async fn pages_are_cut_by_bytes_so_that_a_stock_client_can_catch_up() {
    let (cluster, client) = start(1).await;
    let written = Vec::from_iter((0..60).map(|id| row![id, noise(id, 100_000)]));
    commit(&client, tx().insert("t", written.clone())).await;

    // This client takes no message over 4 MiB.
    let mut stock = ChangeServiceClient::new(cluster[0].channel());
    let (mut from, mut seen) = (Start::oldest(), Vec::new());
    while seen.len() < written.len() {
        let (instances, at) = (names(["dbo_t"]), Some(from));
        let request = ReadChangesRequest { instances, from: at, ..Default::default() };
        let page = stock.read_changes(request).await.unwrap().into_inner().page.unwrap();
        assert!((1..=10).contains(&page.changes.len()));
        from = Start::position(page.position);
        seen.extend(page.changes.into_iter().filter_map(|change| change.after));
    }
    assert!(seen == written);
}

#[tokio::test]
async fn a_change_larger_than_a_page_gets_one_to_itself() {
    let (cluster, client) = start(3).await;
    let (old, new) = (noise(1, 3 * MIB), noise(2, 3 * MIB));
    let lsn = commit(&client, insert(1, &old)).await;
    let update = insert(2, "a").upsert("t", [row![1, &*new], row![3, "b"]]);
    commit(&cluster[1].client(), update).await;
    for mode in [ReadMode::All, ReadMode::Net] {
        let pages = pages(&cluster[2].client(), read(Start::after_lsn(lsn)).mode(mode)).await;
        assert_eq!(Vec::from_iter(pages.iter().map(|page| page.changes.len())), [1, 1, 1]);
        let Change { before, after, .. } = &pages[1].changes[0];
        assert!(*before == Some(row![1, &*old]) && *after == Some(row![1, &*new]));
    }
    assert!(rows(&client, "t").await[0] == format!("1,{new}"));
}

#[tokio::test]
async fn a_position_is_good_only_for_its_own_instances_and_cluster() {
    let ((_cluster, client), (_other, stranger)) = tokio::join!(start(1), start(1));
    commit(&client, captured_table("u")).await;
    let position = client.read_changes(read(Start::oldest())).await.unwrap().position;
    let from = || Start::position(&position);
    for instances in [&["dbo_u"][..], &["dbo_t", "dbo_u"]] {
        let read = Read::new(instances.iter().copied(), from());
        refused(client.read_changes(read).await, Reason::PositionDiverged);
    }
    refused(stranger.read_changes(read(from())).await, Reason::PositionDiverged);
    let cut = Start::position(&position[..position.len() - 2]);
    refused(client.read_changes(read(cut)).await, Reason::InvalidRequest);
}
