//! The files of the command line: Parquet, compressed text, and backups in a series or in S3.

use std::{fs, io::Write, path::Path};

use sillage_harness::{Output, Seaweed};

use super::*;

const TABLE: &str = "(id int PRIMARY KEY, b bit, l bigint, f float, d decimal(38,10), n numeric, t text, \
    y varbinary(max), day date, at time, ts datetime2, tz datetimeoffset, u uuid, j json)";
const ROWS: &str = "(1, 1, -9223372036854775808, 'NaN', -0.0000000001, 1.10, ' NULL ', 0x, '0001-01-01', '23:59:59.5', \
    '1969-12-31 23:59:59.999999', '2020-01-01T00:00:00Z', '0a0b0c0d-0000-4000-8000-000000000001', '{\"a\": 1}'), \
    (2, 0, 0, 1e-300, 0, 0, '', 0x00FF, NULL, NULL, NULL, NULL, NULL, NULL)";

async fn run(cluster: &Cluster, line: &str) -> Output {
    cluster.cli(line.split(' ')).run().await
}

/// Runs a command, and saves its stdout. Gives its stderr if it fails.
async fn save(cluster: &Cluster, line: &str, path: &Path) -> Result<(), String> {
    let output = cluster
        .cli(line.split(' '))
        .args(["--format", "parquet"])
        .spawn()
        .wait_with_output()
        .await
        .unwrap();
    fs::write(path, output.stdout).unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

async fn sql(cluster: &Cluster, sql: &str) -> String {
    cluster.cli(["--format", "csv", "sql", "-c", sql]).run().await.success().into()
}

async fn import(cluster: &Cluster, options: &str, path: &Path) -> Output {
    cluster.cli(["import"]).args(options.split(' ')).arg(path).run().await
}

#[tokio::test]
async fn a_table_comes_back_from_parquet_as_it_was_or_is_refused() {
    let cluster = Cluster::start(BINARY, 1).await;
    let file = cluster.folder().join("file");
    sql(
        &cluster,
        &format!("CREATE TABLE a {TABLE}; CREATE TABLE b {TABLE}; INSERT INTO a VALUES {ROWS}"),
    )
    .await;
    save(&cluster, "export a", &file).await.unwrap();
    import(&cluster, "b", &file).await.success();
    import(&cluster, "c --create --key id", &file).await.success();
    for table in ["b", "c"] {
        assert_eq!(
            run(&cluster, &format!("export {table} --format csv")).await.success(),
            run(&cluster, "export a --format csv").await.success()
        );
    }
    assert_says(import(&cluster, "b --delimiter ,", &file).await.failure(), &["Parquet"]);
    fs::write(&file, &fs::read(&file).unwrap()[..300]).unwrap();
    assert_says(import(&cluster, "b", &file).await.failure(), &["no whole Parquet file"]);

    commit(
        &cluster.client(),
        tx().update("a", ["ts"], [(row![2], row!["2020-01-01T00:00:00.000000001"])]),
    )
    .await;
    assert_says(&save(&cluster, "export a", &file).await.unwrap_err(), &["id=\"2\"", "--text ts"]);
    save(&cluster, "export a --text ts", &file).await.unwrap();
    import(&cluster, "b --upsert", &file).await.success();
    assert_eq!(rows(&cluster.client(), "b").await, rows(&cluster.client(), "a").await);
}

#[tokio::test]
async fn a_consumer_moves_only_past_the_changes_that_a_whole_parquet_file_has() {
    let (cluster, client) = start(1).await;
    let file = cluster.folder().join("file");
    for change in [insert(1, "a"), set(1, "b"), delete(1)] {
        commit(&client, change).await;
    }
    let mut broken = cluster.cli("changes dbo_t --consumer c --format parquet".split(' ')).spawn();
    drop(broken.stdout.take());
    assert!(!broken.wait().await.unwrap().success());
    for (table, expected) in
        [("first", "insert,,a\nupdate,a,b\n"), ("second", "delete,b,\n"), ("third", "")]
    {
        save(&cluster, "changes dbo_t --consumer c --limit 2", &file).await.unwrap();
        import(&cluster, &format!("{table} --create"), &file).await.success();
        let found =
            sql(&cluster, &format!("SELECT op, before_v, after_v FROM {table} ORDER BY lsn")).await;
        assert_eq!(found.replace('\r', ""), format!("op,before_v,after_v\n{expected}"));
    }
    assert_says(&save(&cluster, "changes dbo_t --follow", &file).await.unwrap_err(), &["--follow"]);
}

#[tokio::test]
async fn a_compressed_file_loads_as_its_text_does_and_a_damaged_one_not_at_all() {
    let cluster = Cluster::start(BINARY, 1).await;
    let text = String::from_iter((0..2000).map(|id| format!("{id}\tä, {id}\n")));
    let parts = ["id\tv\n", &text];
    let gzip = |part: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(part.as_bytes()).and_then(|()| encoder.finish()).unwrap()
    };
    let zstd = |part: &str| zstd::encode_all(part.as_bytes(), 0).unwrap();
    for (table, name, bytes) in
        [("a", "a.tsv.gz", parts.map(gzip).concat()), ("b", "b.tsv.zst", parts.map(zstd).concat())]
    {
        let (file, options) = (cluster.folder().join(name), format!("{table} --create --key id"));
        fs::write(&file, &bytes[..bytes.len() - 3]).unwrap();
        assert_says(import(&cluster, &options, &file).await.failure(), &["cut short"]);
        fs::write(&file, bytes).unwrap();
        import(&cluster, &options, &file).await.success();
        assert_eq!(
            rows(&cluster.client(), table).await,
            Vec::from_iter(text.lines().map(|line| line.replace('\t', ",")))
        );
    }
}

#[tokio::test]
#[ignore = "needs DuckDB and SeaweedFS"]
async fn duckdb_reads_our_parquet_and_we_read_its() {
    let (outside, cluster) = (Outside::start().await, Cluster::start(BINARY, 1).await);
    let file = cluster.folder().join("file.parquet");
    let duckdb = async |sql: String| lines(outside.call("duckdb_sql", json!({"sql": sql})).await);
    sql(&cluster, &format!("CREATE TABLE a {TABLE}; INSERT INTO a VALUES {ROWS}")).await;
    save(&cluster, "export a", &file).await.unwrap();
    assert_eq!(
        duckdb(format!("SELECT l, f, d, t, y, day, ts, tz FROM '{}'", file.display())).await,
        [
            "-9223372036854775808,nan,-0.0000000001, NULL ,0x,0001-01-01,1969-12-31T23:59:59.999999,2020-01-01T00:00:00",
            "0,1e-300,0.0000000000,,0x00ff,NULL,NULL,NULL"
        ]
    );
    sql(&cluster, "CREATE TABLE old (t text, u uuid)").await;
    duckdb(format!(
        "COPY (SELECT encode('é') t, unhex(repeat('0a', 16)) u) TO '{}'",
        file.display()
    ))
    .await;
    import(&cluster, "old", &file).await.success();
    assert_eq!(rows(&cluster.client(), "old").await, ["é,0a0a0a0a-0a0a-0a0a-0a0a-0a0a0a0a0a0a"]);
    assert_says(
        import(&cluster, "x --create --columns a,", &file).await.failure(),
        &["column 2 has no name"],
    );
    let theirs = "SELECT -5::tinyint a, 4294967295::uinteger b, 18446744073709551615::ubigint c, 0.1::float d, \
        -1.25::decimal(4,2) e, '10:00:00.5'::time f, '2020-01-01 00:00:00.123456789'::timestamp_ns g, \
        '1960-01-01 00:00:00.5'::timestamp_ms h, '0a0b0c0d-0000-4000-8000-000000000001'::uuid i, '[1]'::json j, \
        '1,5' k, [1] l FROM range(3000)";
    for (table, options) in
        ["snappy", "gzip", "lz4", "zstd, PARQUET_VERSION V2"].into_iter().enumerate()
    {
        duckdb(format!(
            "COPY ({theirs}) TO '{}' (ROW_GROUP_SIZE 2048, COMPRESSION {options})",
            file.display()
        ))
        .await;
        assert_says(
            import(&cluster, "x --create", &file).await.failure(),
            &["column \"l\"", "--ignore"],
        );
        let types = "a int16, b int64, c decimal(20,0), d float64, e decimal(4,2), f time, g timestamp, h timestamp, i uuid, j json, k text";
        assert_says(
            &import(&cluster, &format!("t{table} --create --ignore l"), &file).await.stderr,
            &[types],
        );
        let row = "-5,4294967295,18446744073709551615,0.1,-1.25,10:00:00.5,2020-01-01T00:00:00.123456789,\
            1960-01-01T00:00:00.5,0a0b0c0d-0000-4000-8000-000000000001,[1],1,5";
        assert_eq!(rows(&cluster.client(), &format!("t{table}")).await, [row; 3000]);
    }
}

/// Backs up a series three times with `--keep 2`, and restores its newest. Gives the names that are to be left.
async fn back_up_a_series(
    cluster: &mut Cluster,
    series: &str,
    env: &[(&str, &str)],
) -> Vec<String> {
    let (client, mut names) = (cluster.client(), Vec::<String>::new());
    let cli = |line: String| cluster.cli(line.split(' ')).envs(env).run();
    for id in 0..3 {
        commit(&client, insert(id, "a")).await;
        let second = jiff::Timestamp::now().as_second();
        until("another name", async || {
            names.is_empty() || jiff::Timestamp::now().as_second() > second
        })
        .await;
        let made = cli(format!("backup {series} --keep 2 --format json")).await.json();
        names.push(made[0]["file"].as_str().unwrap().strip_prefix(series).unwrap().into());
    }
    assert_says(
        cli(format!("backup {series}{}", names[2])).await.failure(),
        &["exists", "--force"],
    );
    assert_says(
        cli(format!("backup {series}one --keep 2")).await.failure(),
        &["end the place with a /"],
    );
    let data = cluster.folder().join("restored");
    assert_says(
        cli(format!("restore {series}{} --data {}", names[0], data.display())).await.failure(),
        &["cannot open"],
    );
    cli(format!("restore {series} --data {}", data.display())).await.success();
    let mut restored = Cluster::new(BINARY, 1);
    restored[0].data = data;
    restored[0].start().await;
    assert_eq!(rows(&restored.client(), "t").await.len(), 3);
    names.split_off(1)
}

#[tokio::test]
async fn a_series_of_backups_keeps_its_newest_and_every_other_file() {
    let (mut cluster, _) = start(1).await;
    let folder = cluster.folder().join("backups");
    fs::create_dir(&folder).unwrap();
    let others = [".sillage-backup-growing", "sillage-2020.backup"];
    for name in others.into_iter().chain([".sillage-backup-killed"]) {
        let file = fs::File::create(folder.join(name)).unwrap();
        name.ends_with("killed").then(|| file.set_modified(std::time::UNIX_EPOCH).unwrap());
    }
    let kept = back_up_a_series(&mut cluster, &format!("{}/", folder.display()), &[]).await;
    let mut left = Vec::from_iter(
        fs::read_dir(folder).unwrap().map(|own| own.unwrap().file_name().into_string().unwrap()),
    );
    left.sort();
    assert_eq!(left, [names(others), kept].concat());
}

#[tokio::test]
#[ignore = "needs boto3 and SeaweedFS"]
async fn backups_go_to_s3_and_back_with_keys_from_a_file_and_show_no_secret() {
    let (outside, (mut cluster, _)) = (Outside::start().await, start(1).await);
    let (file, s3) = (cluster.folder().join("credentials"), outside.server.s3());
    let profile = |secret| {
        format!(
            "\u{feff}[other]\r\n[work]\r\naws_access_key_id = {}\r\naws_secret_access_key={secret} \r\n",
            Seaweed::KEY
        )
    };
    fs::write(&file, profile(Seaweed::SECRET)).unwrap();
    let env = [
        Seaweed::ENV[2],
        ("AWS_ENDPOINT_URL", &s3),
        ("AWS_PROFILE", "work"),
        ("AWS_SHARED_CREDENTIALS_FILE", file.to_str().unwrap()),
    ];
    let kept = back_up_a_series(&mut cluster, "s3://backups/", &env).await;
    assert_eq!(
        outside.call("keys", json!({"prefix": "", "bucket": "backups"})).await,
        json!([names(["notes"]), kept].concat())
    );

    fs::write(&file, profile("wrong-s3cret")).unwrap();
    for (place, more, cause) in [
        ("s3://backups/x", env[0], "S3 refuses"),
        ("s3://key:s3cret@backups/x", env[0], "s3://bucket/folder/name"),
        ("s3://backups/x", ("AWS_PROFILE", "other"), "has no aws_access_key_id"),
        ("s3://backups/x", ("AWS_ENDPOINT_URL", "http://s3.invalid"), "AWS_ALLOW_HTTP"),
    ] {
        let output = cluster.cli(["backup", place]).envs(&env).env(more.0, more.1).run().await;
        assert!(
            output.failure().contains(cause) && !output.stderr.contains("s3cret"),
            "{}",
            output.stderr
        );
    }
}
