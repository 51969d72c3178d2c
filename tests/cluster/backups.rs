//! Backups, the new clusters that are restored from them, and who may read either.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use sillage_harness::Output;

use crate::support::*;

/// Gives the file, and the LSN that it reaches.
async fn back_up(cluster: &Cluster, options: &[&str]) -> (PathBuf, Lsn) {
    let file = cluster.folder().join("backup");
    let backup = cluster.cli(["backup", "--format", "json"]).arg(&file).args(options);
    (file, backup.run().await.json()[0]["lsn"].as_str().unwrap().parse().unwrap())
}

async fn restore(into: &Cluster, file: &Path) -> Output {
    into.cli(["restore"]).arg(file).arg("--data").arg(&into[0].data).run().await
}

async fn restored(file: &Path) -> (Cluster, Client) {
    let mut cluster = Cluster::new(BINARY, 1);
    restore(&cluster, file).await.success();
    cluster.found().await;
    let client = cluster.client();
    (cluster, client)
}

#[tokio::test]
async fn a_restore_keeps_history_and_positions_and_what_came_after_it_diverges() {
    let (old, client) = start(3).await;
    commit(&client, insert(1, "a")).await;
    let early = client.create_consumer("c", ["dbo_t"], Start::now()).await.unwrap().position;
    commit(&client, set(1, "b")).await;
    let saved = raw_changes(&client, read(Start::oldest())).await;
    let (file, _) = back_up(&old, &[]).await;
    let lost = commit(&client, insert(2, "lost")).await;
    let late = client.read_changes(read(Start::now())).await.unwrap().position;

    let (mut new, fresh) = restored(&file).await;
    assert_ne!(fresh.status().await.unwrap().cluster_id, client.status().await.unwrap().cluster_id);
    assert_eq!(raw_changes(&fresh, read(Start::oldest())).await, saved);
    let latest_of_old = commit(&client, insert(3, "lost")).await;
    assert!(commit(&fresh, insert(2, "new")).await > latest_of_old);

    let joiner = add_joiner(&mut new);
    new[joiner].start().await;
    let since = ["update 1,a -> 1,b", "insert 2,new"];
    for fresh in new.nodes.iter().map(|node| node.client()) {
        assert_eq!(rows(&fresh, "t").await, ["1,b", "2,new"]);
        assert_eq!(changes(&fresh, read(Start::position(&early))).await, since);
        let mut held = fresh.acquire_consumer("c").await.unwrap();
        assert_eq!(describe_pages(&held.pull(Pull::new()).await), since);
        for in_the_gap in [Start::position(&late), Start::after_lsn(lost)] {
            refused(fresh.read_changes(read(in_the_gap.clone())).await, Reason::PositionDiverged);
            refused(fresh.subscribe(read(in_the_gap)).await, Reason::PositionDiverged);
        }
        refused(held.commit(&late).await, Reason::PositionDiverged);
    }
}

#[tokio::test]
async fn two_restores_of_one_backup_never_take_each_others_positions() {
    let (old, _) = start(1).await;
    let (file, _) = back_up(&old, &[]).await;
    let ((_first, one), (_second, other)) = (restored(&file).await, restored(&file).await);
    let lsns = [commit(&one, insert(1, "one")).await, commit(&other, insert(1, "other")).await];
    assert_ne!(lsns[0], lsns[1]);
    for (from, to) in [(&one, &other), (&other, &one)] {
        let position = from.read_changes(read(Start::oldest())).await.unwrap().position;
        let error = to.read_changes(read(Start::position(position))).await.unwrap_err();
        assert!(matches!(error.reason, Reason::PositionDiverged | Reason::LsnInFuture), "{error}");
    }
}

#[tokio::test]
async fn a_backup_under_writes_is_the_database_as_of_its_lsn() {
    let (old, client) = start(3).await;
    let (file, lsn) = Ledger::default().write_during(&client, back_up(&old, &[])).await;
    let (_new, fresh) = restored(&file).await;
    let expected = raw_changes(&client, read(Start::oldest()).to(End::lsn(lsn))).await;
    assert_eq!(raw_changes(&fresh, read(Start::oldest())).await, expected);
    let mut replica = Replica::default();
    replica
        .apply(&Page { changes: expected, ..pages(&fresh, read(Start::oldest())).await.remove(0) });
    replica.assert_equals(&fresh, "t").await;
}

#[tokio::test]
async fn a_local_backup_is_the_way_out_of_a_lost_majority() {
    let (mut old, client) = start(3).await;
    commit(&client, insert(1, "a")).await;
    let saved = history(&old[0].client(), "dbo_t").await;
    old[1].kill();
    old[2].kill();
    let (file, _) = back_up(&old, &["--local"]).await;
    let (_new, fresh) = restored(&file).await;
    assert_eq!(history(&fresh, "dbo_t").await, saved);
    commit(&fresh, insert(2, "b")).await;
}

#[tokio::test]
async fn a_damaged_backup_or_a_folder_in_use_is_refused() {
    let (old, client) = start(1).await;
    commit(&client, insert(1, &noise(1, 100_000))).await;
    let (file, _) = back_up(&old, &[]).await;
    assert!(old.cli(["backup"]).arg(&file).run().await.failure().contains("--force"));
    assert!(restore(&old, &file).await.failure().contains("is a node's data folder"));

    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    let mut new = Cluster::new(BINARY, 1);
    for damaged in
        [&flipped[..], &whole[..whole.len() - 1], &whole[..whole.len() / 2], b"", b"id,v\n"]
    {
        fs::write(&file, damaged).unwrap();
        restore(&new, &file).await.failure();
    }
    fs::write(&file, whole).unwrap();
    restore(&new, &file).await.success();
    new.found().await;
    assert!(rows(&new.client(), "t").await == rows(&client, "t").await);
}

#[tokio::test]
async fn a_local_backup_holds_what_the_survivor_no_longer_knows_to_be_committed() {
    let (mut old, client) = start(3).await;
    for id in 0..9 {
        commit(&client, insert(id, "a")).await;
    }
    let saved = history(&old[0].client(), "dbo_t").await;
    old.kill_all();
    old[0].spawn();
    let (file, _) = eventually("the survivor", async || {
        old[0].impatient_client().status().await.ok()?;
        Some(back_up(&old, &["--local"]).await)
    })
    .await;
    assert_eq!(history(&restored(&file).await.1, "dbo_t").await, saved);
}

#[tokio::test]
async fn an_old_backup_keeps_its_history_though_that_is_past_its_age() {
    let (old, client) = start(1).await;
    let brief = Retention { max_age: seconds(1), ..Default::default() };
    client.create_consumer("holder", ["dbo_t"], Start::now()).await.unwrap();
    commit(&client, insert(1, "a").set_retention(None, brief)).await;
    let (file, _) = back_up(&old, &[]).await;
    let (_new, fresh) = restored(&file).await;
    fresh.drop_consumer("holder").await.unwrap();
    client.drop_consumer("holder").await.unwrap();
    until("the old cluster's cleanup", async || history(&client, "dbo_t").await.is_empty()).await;

    // A cleanup by size, in another table, shows that one has run since.
    let small = Retention { max_bytes: Some(MIB as u64), ..brief };
    let large = captured_table("u").insert("u", [row![1, noise(1, 4 * MIB)]]);
    commit(&fresh, large.set_retention(Some("dbo_u"), small)).await;
    until("a cleanup", async || history(&fresh, "dbo_u").await.is_empty()).await;
    assert_eq!(history(&fresh, "dbo_t").await, ["insert 1,a"]);
}

/// Starts a command that runs its arguments under umask 022.
const UNDER_UMASK: [&str; 4] = ["sh", "-c", r#"umask 022; exec "$@""#, "sh"];

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn data_folders_and_backups_are_private_under_umask_022() {
    let mut cluster = Cluster::new(BINARY, 1);
    let (home, data) = (cluster.folder().to_owned(), cluster[0].data.clone());
    let cold = home.join("cold");
    fs::create_dir(&cold).unwrap();
    fs::set_permissions(&cold, fs::Permissions::from_mode(0o755)).unwrap();
    cluster[0].prefix = UNDER_UMASK.map(String::from).into();
    cluster[0].flag("--filegroup", format!("cold={}", cold.display())).start().await;
    let own = fs::read_dir(&cold).unwrap().next().unwrap().unwrap().path();
    for folder in [&data, &data.join("data-1"), &data.join("data-1/state"), &own] {
        assert_eq!(mode(folder), 0o700, "{}", folder.display());
    }
    for file in ["identity", "lock", "data-1/log/ballot", "data-1/log/0000000000000001.log"] {
        assert_eq!(mode(&data.join(file)), 0o600, "{file}");
    }

    let script = r#"
        set -e; umask 022
        "$0" backup named --endpoints "$1"
        "$0" backup - --endpoints "$1" > redirected
        mkdir existing
        "$0" restore named --data existing
        "$0" restore redirected --data new"#;
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", script, BINARY, &cluster[0].endpoint()]).current_dir(&home);
    let output = shell.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let modes = ["named", "redirected", "existing", "new"].map(|name| mode(&home.join(name)));
    assert_eq!(modes, [0o600, 0o600, 0o700, 0o700]);

    // Other nodes may share a filegroup, so only this node's part of it is closed.
    cluster[0].stop().await;
    fs::set_permissions(&own, fs::Permissions::from_mode(0o755)).unwrap();
    cluster[0].start().await;
    assert_eq!([mode(&cold), mode(&own)], [0o755, 0o700]);
}

#[tokio::test]
async fn an_old_data_folder_is_closed_to_other_users_and_to_older_releases() {
    let mut cluster = Cluster::new(BINARY, 1);
    let (data, home) = (cluster[0].data.clone(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let archive = fs::File::open(home.join("fixtures/format-1/data.tar.gz")).unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(&data).unwrap();
    fs::set_permissions(&data, fs::Permissions::from_mode(0o755)).unwrap();
    let version = || fs::read(data.join("identity")).unwrap()[8];
    assert_eq!(version(), 1);
    cluster[0].prefix = UNDER_UMASK.map(String::from).into();
    cluster.found().await;
    assert_eq!((mode(&data), version()), (0o700, 2));
    assert!(!rows(&cluster.client(), "t").await.is_empty());
}

#[tokio::test]
async fn a_folder_that_is_refused_keeps_its_mode() {
    let mut cluster = Cluster::new(BINARY, 1);
    let data = cluster[0].data.clone();
    fs::create_dir_all(data.join("photos")).unwrap();
    fs::set_permissions(&data, fs::Permissions::from_mode(0o755)).unwrap();
    cluster[0].spawn();
    assert!(!cluster[0].exited().await.success());
    assert_eq!(mode(&data), 0o755);
}
