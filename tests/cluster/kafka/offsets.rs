//! An offset names one record for ever: on every node, and through restarts, cleanup and a restore.

use fastrand::Rng;

use super::*;

const PARTITIONS: u32 = 5;

/// Checks the offsets, the ends and the lookups by time against the records themselves.
async fn assert_consistent(kcat: &Kcat, records: &[Record], random: &mut Rng) {
    for of_one in records.chunk_by(|one, next| one.partition == next.partition) {
        let (partition, first) = (of_one[0].partition, of_one[0].offset as i64);
        assert!(
            of_one
                .windows(2)
                .all(|two| two[0].offset + 1 == two[1].offset && two[0].ts <= two[1].ts)
        );
        assert_eq!(kcat.offset(TOPIC, partition, -2).await, first);
        assert_eq!(kcat.offset(TOPIC, partition, -1).await, first + of_one.len() as i64);
        let place = random.usize(..of_one.len());
        for time in [of_one[place].ts, of_one[place].ts + 1, of_one[of_one.len() - 1].ts + 1] {
            let expected =
                of_one.iter().find(|own| own.ts >= time).map_or(-1, |own| own.offset as i64);
            assert_eq!(kcat.offset(TOPIC, partition, time).await, expected);
        }
        let (partition, offset) = (partition.to_string(), of_one[place].offset.to_string());
        let rest = kcat.records(&["-C", "-t", TOPIC, "-p", &partition, "-o", &offset]).await;
        assert!(rest.unwrap() == of_one[place..]);
    }
}

/// Restarts the nodes one by one, so that only one has its Kafka port.
async fn serve_only(cluster: &mut Cluster, server: usize) {
    for (place, node) in cluster.nodes.iter_mut().enumerate() {
        let value = node.flags.iter().position(|flag| flag == "--kafka-listen").unwrap() + 1;
        node.flags[value] = if place == server { node.kafka_address() } else { "off".into() };
        node.kill();
        node.start().await;
    }
}

async fn assert_out_of_range(kcat: &Kcat, partition: u32, offset: u64) {
    let (strict, [partition, offset]) = (
        kcat.clone().set("auto.offset.reset=error"),
        [partition.into(), offset].map(|own: u64| own.to_string()),
    );
    let error =
        strict.records(&["-C", "-t", TOPIC, "-p", &partition, "-o", &offset]).await.unwrap_err();
    assert!(error.contains("Offset out of range"), "{error}");
}

#[tokio::test]
#[ignore = "needs kcat"]
async fn every_node_gives_the_same_records_before_and_after_cleanup() {
    let ((mut cluster, client, kcat), mut random) = (start(3).await, Rng::with_seed(1));
    // The rows fill several chunks, and the changes pass a stored milestone.
    let mut write = async |count, bytes| {
        let mut last = Lsn::default();
        for _ in 0..count {
            last = commit(&client, some_changes(&mut random, bytes)).await;
        }
        last
    };
    write(60, 8000).await;
    let add = format!("topic add --table t --partitions {PARTITIONS}");
    tokio::join!(write(100, 20), run(&cluster, &add));
    let middle = write(60, 30_000).await;
    write(100, 20).await;

    let all = kcat.read(TOPIC).await;
    assert!(fold(&all) == rows(&client, "t").await);
    assert!(all.iter().any(|record| record.value()["op"] == "r"));
    assert_consistent(&kcat, &all, &mut random).await;
    for node in 0..3 {
        serve_only(&mut cluster, node).await;
        assert!(kcat.read(TOPIC).await == all);
    }

    run(&cluster, &format!("cleanup --before {middle}")).await;
    cluster.kill_all();
    cluster.start_all().await;
    let kept = kcat.read(TOPIC).await;
    let first = |partition| kept.iter().find(|own| own.partition == partition).unwrap().offset;
    assert!(kept.iter().eq(all.iter().filter(|own| own.offset >= first(own.partition))));
    let lsn =
        |record: &Record| record.value()["source"]["commit_lsn"].as_str()?.parse::<Lsn>().ok();
    assert!(
        kept.iter().filter_map(lsn).eq(all.iter().filter_map(lsn).filter(|lsn| *lsn >= middle))
    );
    assert_consistent(&kcat, &kept, &mut random).await;
    assert_out_of_range(&kcat, 0, first(0) - 1).await;
    assert_out_of_range(&kcat, 0, 1 << 40).await;
    assert_replicas_equal(&client).await;
}

#[tokio::test]
#[ignore = "needs kcat"]
async fn no_offset_is_used_again_after_a_restore_or_under_an_old_name() {
    let (old, client, kcat) = start(1).await;
    run(&old, "topic add --table t").await;
    commit(&client, insert(1, "saved")).await;
    let (saved, backup) = (kcat.read_as("reader", TOPIC).await, old.folder().join("backup"));
    old.cli(["backup"]).arg(&backup).run().await.success();
    commit(&client, insert(2, "lost").insert("t", [row![3, "lost"]])).await;

    let mut new = Cluster::new(BINARY, 1);
    new.cli(["restore"]).arg(&backup).arg("--data").arg(&new[0].data).run().await.success();
    new[0].serve_kafka();
    new.found().await;
    let fresh = Kcat::of(&new);
    for id in 4..8 {
        commit(&new.client(), insert(id, "new")).await;
    }
    let all = fresh.read(TOPIC).await;
    assert_eq!((&all[..1], all.len()), (&saved[..], 5));
    assert_eq!(fresh.read_as("reader", TOPIC).await, all[1..]);
    // A reader who had got further in the old cluster must not go on as if nothing had happened.
    assert_out_of_range(&fresh, 0, 3).await;

    run(&old, "topic drop main.dbo.t").await;
    run(&old, "topic add --table t").await;
    assert_out_of_range(&kcat, 0, 1).await;
    assert_eq!(
        described(&kcat.read_as("reader", TOPIC).await),
        ["r 1,saved", "r 2,lost", "r 3,lost"]
    );
}

#[tokio::test]
#[ignore = "needs kcat"]
async fn a_record_over_the_clients_limits_comes_all_the_same() {
    let (cluster, client, kcat) = start(1).await;
    run(&cluster, "topic add --table t --partitions 2").await;
    for id in 0..4 {
        commit(&client, insert(id, &noise(id, 5 * MIB))).await;
    }
    assert!(
        fold(&kcat.set("fetch.message.max.bytes=1000").read(TOPIC).await)
            == rows(&client, "t").await
    );
}
