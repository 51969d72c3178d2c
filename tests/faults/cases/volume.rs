//! The data folder is the top of a volume that another user owns, as under Kubernetes' `fsGroup`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown},
    path::Path,
    process::Command,
};

use sillage_harness::Cluster;

const OTHER_USER: u32 = 65534;

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_node_that_may_not_close_its_folder_closes_what_lies_within() {
    let mut cluster = Cluster::new(env!("CARGO_BIN_EXE_sillage-tested"), 1);
    let data = cluster[0].data.clone();
    for (folder, mode) in [(&data, 0o2775), (&data.join("lost+found"), 0o750)] {
        fs::create_dir_all(folder).unwrap();
        chown(folder, Some(OTHER_USER), None).unwrap();
        fs::set_permissions(folder, Permissions::from_mode(mode)).unwrap();
    }
    // With no capabilities, root is a user like any other, in the volume's group.
    cluster[0].prefix =
        ["setpriv", "--bounding-set=-all", "--inh-caps=-all"].map(String::from).into();
    let open = || {
        let paths = fs::read_dir(&data).unwrap().map(|entry| entry.unwrap().path());
        // The reserve holds only zeros.
        Vec::from_iter(paths.filter(|path| !path.ends_with("reserve") && mode(path) & 0o077 != 0))
    };
    cluster[0].start().await;
    assert_eq!((mode(&data), open()), (0o775, vec![data.join("lost+found")]));
    cluster[0].stop().await;

    // So an earlier release left it, and so Kubernetes may at each mount.
    assert!(
        Command::new("chmod").args(["-R", "g+rwX,o+rX"]).arg(&data).status().unwrap().success()
    );
    assert!(open().contains(&data.join("data-1")) && open().contains(&data.join("identity")));
    cluster[0].start().await;
    assert_eq!(open(), [data.join("lost+found")]);
    assert!(!cluster[0].log().contains("other users may read"));
    cluster[0].stop().await;

    let foreign = data.join(".foreign");
    fs::write(&foreign, "").unwrap();
    fs::set_permissions(&foreign, Permissions::from_mode(0o644)).unwrap();
    chown(&foreign, Some(OTHER_USER), None).unwrap();
    cluster[0].start().await;
    assert!(cluster[0].log().contains(&format!("other users may read {}", foreign.display())));
}
