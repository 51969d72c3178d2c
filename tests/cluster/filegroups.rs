//! Change tables that live in a directory of the operator's choice.

use std::fs;

use crate::support::*;

#[tokio::test]
async fn a_change_table_lives_and_dies_in_its_filegroup() {
    let mut cluster = Cluster::new(BINARY, 1);
    let cold = cluster.folder().join("cold");
    fs::create_dir(&cold).unwrap();
    fs::write(cold.join("not ours"), "kept").unwrap();
    cluster[0].flag("--filegroup", format!("cold={}", cold.display())).start().await;
    let client = cluster.client();
    commit(&client, captured_table("t").disable_capture("dbo_t")).await;
    for unknown in ["warm", "../cold", cold.to_str().unwrap()] {
        refused(client.write(tx().enable_capture_in("t", unknown)).await, Reason::UnknownFilegroup);
    }
    cluster.cli(["capture", "enable", "t", "--filegroup", "cold"]).run().await.success();
    commit(&client, insert(1, &noise(1, 2 * MIB))).await;
    assert_eq!(client.list_instances().await.unwrap()[0].filegroup, "cold");
    let written = history(&client, "dbo_t").await;

    // A node that lacks the filegroup keeps those changes in its data folder.
    let plain = add_joiner(&mut cluster);
    cluster[plain].flags.push("--replica".into());
    cluster[plain].start().await;
    assert!(history(&cluster[plain].client(), "dbo_t").await == written);
    cluster[plain].kill();

    cluster[0].stop().await;
    assert!(bytes_under(&cold) > MIB && bytes_under(&cluster[0].data.join("data-1/changes")) < MIB);
    let flags = std::mem::take(&mut cluster[0].flags);
    cluster[0].spawn();
    assert_eq!(cluster[0].exited().await.code(), Some(1));
    assert!(cluster[0].log().contains("start it with --filegroup cold=DIR"));
    cluster[0].flags = flags;
    cluster[0].start().await;
    assert!(history(&client, "dbo_t").await == written);

    commit(&client, tx().disable_capture("dbo_t")).await;
    until("the files to go", async || bytes_under(&cold) < MIB).await;
    assert_eq!(fs::read_to_string(cold.join("not ours")).unwrap(), "kept");
}
