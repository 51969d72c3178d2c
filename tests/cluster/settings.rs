//! Where a node's settings come from, and what it logs.

use std::fs;

use crate::support::*;

#[tokio::test]
async fn a_flag_beats_a_variable_and_that_beats_the_file() {
    let mut cluster = Cluster::new(BINARY, 1);
    let file = cluster.folder().join("sillage.toml");
    let text = "\u{feff}name = 'file'\r\nlog_format = 'json'\r\nstandby = false\r\n\
                peer-address = 'file:1'\r\nallow-host = ['a.test', 'b.test']\r\nelection-timeout = 300\r\n";
    fs::write(&file, text).unwrap();
    let variables = [
        ("NAME", "variable"),
        ("PEER_ADDRESS", "variable:1"),
        ("JOIN", ""),
        ("CONFIG", file.to_str().unwrap()),
    ];
    cluster[0].env.extend(variables.map(|(name, value)| (format!("SILLAGE_{name}"), value.into())));
    cluster[0].start().await;

    let node = cluster.client().status().await.unwrap().nodes.remove(0);
    assert_eq!((&*node.name, &*node.peer_address), ("n1", "variable:1"));
    assert_eq!(Http::get(&cluster[0], "/", &["Host: b.test"]).await.status, 200);
    cluster[0].stop().await;
    let lines = Vec::from_iter(
        cluster[0]
            .log()
            .lines()
            .map(|line| serde_json::from_str::<serde_json::Value>(line).expect(line)),
    );
    assert_eq!((&lines[0]["message"], &lines[0]["name"]), (&"starting".into(), &"n1".into()));
}

#[tokio::test]
async fn a_wrong_setting_is_named_with_where_it_came_from() {
    let cluster = Cluster::new(BINARY, 1);
    let file = cluster.folder().join("sillage.toml");
    // With this folder no node can start, whatever is let through.
    let serve = || cluster.cli(["serve", "--data", "/dev/null/data", "--config"]).arg(&file);
    for (text, expected) in [
        ("lisen = 'a:1'", "unknown key \"lisen\""),
        ("[tls]\ncert = 'a'", "unknown key \"tls\""),
        ("name = 'a'\nadmin-password = hunter2", "line 2 of"),
        (
            "election-timeout = 3",
            "--election-timeout was set by `election-timeout` in the --config file",
        ),
        ("insecure = 'maybe'", "set it to true or false"),
        ("election-timeout = 1.5", "has a float"),
        ("peer-listen = 'a:1'\npeer_listen = 'a:2'", "twice"),
        ("tls-cert = 'a'", "go together"),
        ("log = 'warning'", "no level"),
        ("tls-ca = '~/ca.crt'", "only a shell knows"),
        ("admin-password = 'hunter2 '", "a space at either end"),
        ("log = 'off'\nlog-format = 'json'", r#""level":"ERROR""#),
    ] {
        fs::write(&file, text).unwrap();
        let output = serve().run().await;
        assert!(
            output.failure().contains(expected) && !output.stderr.contains("hunter2"),
            "{output:?}"
        );
    }
    fs::write(&file, "").unwrap();
    let output = serve().env("SILLAGE_DISK_RESERVE", "much").run().await;
    assert!(
        output.failure().contains("--disk-reserve was set by SILLAGE_DISK_RESERVE"),
        "{output:?}"
    );
}

#[tokio::test]
async fn every_option_of_a_node_is_in_its_help_and_in_the_docs() {
    let cluster = Cluster::new(BINARY, 1);
    cluster.cli(["--version"]).run().await.success();
    let help = cluster.cli(["serve", "--help"]).run().await;
    let own = help.success().split("Global options").next().unwrap();
    let flags = Vec::from_iter(
        own.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next()),
    );
    assert!(flags.contains(&"listen"), "{own}");
    let docs = include_str!("../../docs/configuration.md");
    assert_eq!(
        Vec::from_iter(flags.into_iter().filter(|flag| !docs.contains(&format!("`--{flag}")))),
        NONE
    );
}
