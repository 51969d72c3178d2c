//! Net changes, in their three modes.

use crate::support::*;

#[tokio::test]
async fn each_history_of_a_key_has_its_net_effect() {
    let (_cluster, client) = start(1).await;
    // Whether the row `1,old` is there before; the steps; the net change; the merged one.
    let cases = [
        (false, vec![insert(1, "a")], Some("insert 1,a"), Some("upsert 1,a")),
        (false, vec![insert(1, "a"), set(1, "b")], Some("insert 1,b"), Some("upsert 1,b")),
        (false, vec![insert(1, "a"), delete(1)], None, None),
        (false, vec![insert(1, "a").delete("t", [row![1]])], None, None),
        (
            false,
            vec![insert(1, "a"), delete(1), insert(1, "b")],
            Some("insert 1,b"),
            Some("upsert 1,b"),
        ),
        (true, vec![set(1, "a")], Some("update 1,old -> 1,a"), Some("upsert 1,a")),
        (
            true,
            vec![set(1, "a"), set(1, "old")],
            Some("update 1,old -> 1,old"),
            Some("upsert 1,old"),
        ),
        (true, vec![set(1, "old")], None, None),
        (true, vec![delete(1)], Some("delete 1,old"), Some("delete 1,old")),
        (true, vec![set(1, "a"), delete(1)], Some("delete 1,a"), Some("delete 1,a")),
        (true, vec![delete(1), insert(1, "a")], Some("update 1,old -> 1,a"), Some("upsert 1,a")),
        (true, vec![delete(1), insert(1, "a"), delete(1)], Some("delete 1,a"), Some("delete 1,a")),
    ];
    for (existed, steps, net, merged) in cases {
        let before = commit(&client, delete(1).insert("t", existed.then(|| row![1, "old"]))).await;
        let mut last = before;
        for step in steps {
            last = commit(&client, step).await;
        }
        for (mode, expected) in
            [(ReadMode::Net, net), (ReadMode::NetWithMask, net), (ReadMode::NetWithMerge, merged)]
        {
            let found = raw_changes(&client, read(Start::after_lsn(before)).mode(mode)).await;
            assert_eq!(Vec::from_iter(found.iter().map(describe)), expected.as_slice());
            assert!(found.iter().all(|change| change.lsn == last.to_string()));
        }
    }
}

#[tokio::test]
async fn only_updates_have_a_mask_and_it_is_the_union_of_their_steps() {
    let (_cluster, client) = start(1).await;
    let create = tx().create_table("m", ["id", "a", "b", "c"].map(int), ["id"]).enable_capture("m");
    let before = commit(&client, create.insert("m", (1..=4).map(|id| row![id, 0, 0, 0]))).await;
    let set = |id, column, value| tx().update("m", [column], [(row![id], row![value])]);
    let again = tx().delete("m", [row![3]]).insert("m", [row![3, 0, 0, 0]]);
    for step in
        [set(2, "b", 1), set(1, "a", 1), set(1, "c", 1), set(2, "b", 0), again, set(4, "id", 5)]
    {
        commit(&client, step).await;
    }
    let masks = async |mode| {
        let read = Read::new(["dbo_m"], Start::after_lsn(before)).mode(mode);
        let changes = raw_changes(&client, read).await;
        Vec::from_iter(changes.iter().map(|c| format!("{} {:02X?}", describe(c), c.update_mask)))
    };
    let expected = [
        "update 1,0,0,0 -> 1,1,0,1 [0A]",
        "update 2,0,0,0 -> 2,0,0,0 [04]",
        "update 3,0,0,0 -> 3,0,0,0 [0F]",
        "delete 4,0,0,0 []",
        "insert 5,0,0,0 []",
    ];
    assert_eq!(masks(ReadMode::NetWithMask).await, expected);
    for mode in [ReadMode::Net, ReadMode::NetWithMerge] {
        assert_eq!(masks(mode).await.iter().filter(|line| line.ends_with("[]")).count(), 5);
    }
}

#[tokio::test]
async fn a_delete_and_an_insert_in_one_commit_keep_their_order() {
    let (_cluster, client) = start(1).await;
    let before = commit(&client, insert(1, "a")).await;
    let churn = delete(1).insert("t", [row![1, "b"], row![2, "c"]]).delete("t", [row![2]]);
    commit(&client, churn).await;
    let read = read(Start::after_lsn(before)).max_rows(1);
    let all = ["delete 1,a", "insert 1,b", "insert 2,c", "delete 2,c"];
    assert_eq!(changes(&client, read.clone()).await, all);
    assert_eq!(changes(&client, read.mode(ReadMode::Net)).await, ["update 1,a -> 1,b"]);
}

#[tokio::test]
async fn a_net_range_keeps_its_end_while_writes_go_on_and_nodes_restart() {
    let (mut cluster, client) = start(3).await;
    let all = |v: &str| tx().upsert("t", (0..12).map(|id| row![id, v]));
    let before = commit(&client, all("old")).await;
    commit(&client, all("middle")).await;
    let end = commit(&client, all("new")).await;

    let (mut from, mut seen) = (Start::after_lsn(before), Vec::new());
    for node in [0, 1, 2, 0] {
        let read = read(from).mode(ReadMode::Net).max_rows(3);
        let page = cluster[node].client().read_changes(read).await.unwrap();
        seen.extend(describe_pages([&page]));
        let through: Lsn = page.through_lsn.parse().unwrap();
        assert!(if seen.len() < 12 { page.more && through == before } else { through >= end });
        from = Start::position(page.position);
        commit(&client, all(&format!("after page {}", seen.len() / 3))).await;
        if node == 2 {
            cluster[0].kill();
            cluster[0].start().await;
        }
    }
    assert_eq!(seen, Vec::from_iter((0..12).map(|id| format!("update {id},old -> {id},new"))));
    let next = Vec::from_iter((0..12).map(|id| format!("update {id},new -> {id},after page 4")));
    assert_eq!(changes(&client, read(from).mode(ReadMode::Net)).await, next);
}

#[tokio::test]
async fn a_net_subscription_keeps_a_copy_of_two_tables_in_step() {
    let (cluster, client) = start(3).await;
    commit(&client, captured_table("u")).await;
    let read = Read::new(["dbo_t", "dbo_u"], Start::oldest()).mode(ReadMode::Net).max_rows(2);
    let mut stream = cluster[1].client().subscribe(read).await.unwrap();
    let (mut replica, mut random) = (Replica::default(), fastrand::Rng::with_seed(7));
    for round in 0..10 {
        let mut last = Lsn::ZERO;
        for step in 0..8 {
            let table = ["t", "u"][step % 2];
            let upsert = tx().upsert(table, [row![random.i64(0..5), format!("{round}.{step}")]]);
            last = commit(&client, upsert.delete(table, [row![random.i64(0..9)]])).await;
        }
        until("the copy to catch up", async || {
            let page = stream.try_next().await.unwrap().unwrap();
            replica.apply_net(&page);
            page.through_lsn >= last.to_string()
        })
        .await;
        replica.assert_equals(&client, "t").await;
        replica.assert_equals(&client, "u").await;
    }
}

#[tokio::test]
async fn a_net_range_too_large_for_memory_goes_on_after_a_restart() {
    const KEYS: i64 = 2000;
    let (mut cluster, client) = start(1).await;
    // A net update keeps its first before image, and 40 MB of them is more than a sort holds.
    let (large, mut before) = ("x".repeat(20_000), Lsn::ZERO);
    for start in (0..KEYS).step_by(250) {
        before =
            commit(&client, tx().insert("t", (start..start + 250).map(|id| row![id, &*large])))
                .await;
    }
    commit(&client, tx().upsert("t", (0..KEYS).map(|id| row![id, "middle"]))).await;
    commit(&client, tx().upsert("t", (0..KEYS).rev().map(|id| row![id, "last"]))).await;

    let net = read(Start::after_lsn(before)).mode(ReadMode::Net);
    let first = client.read_changes(&net).await.unwrap();
    assert!(first.more);
    cluster[0].kill();
    cluster[0].start().await;
    let rest = changes(&client, net.from(Start::position(&first.position))).await;
    let expected = (0..KEYS).rev().map(|id| format!("update {id},{large} -> {id},last"));
    assert!(describe_pages([&first]).into_iter().chain(rest).eq(expected));
}
