//! `COPY ... FROM STDIN` in its three formats.

use std::pin::pin;

use bytes::Bytes;
use futures_util::SinkExt;
use sillage_proto::{row, v1::Row};
use tokio_postgres::{binary_copy::BinaryCopyInWriter, types::Type};

use crate::{raw::*, server::Server};

const NULL: Option<&str> = None;
const BINARY: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";

/// Copies `data` whole and byte by byte, which must agree. Gives the rows, or the SQLSTATE.
async fn copy(table: &str, options: &str, data: &[u8]) -> Result<Vec<Row>, String> {
    let server = Server::start().await;
    let mut raw = Raw::log_in(&server).await;
    let mut outcomes = Vec::new();
    for size in [data.len().max(1), 1] {
        let parts = data.chunks(size).flat_map(|part| message(b'd', part)).collect();
        let start = query(&format!("COPY {table} FROM STDIN ({options})"));
        let answers = raw.ask([start, parts, message(b'c', b"")]).await;
        let rows = server.seen.borrow().copied.clone();
        outcomes.push(match answers.split_once("E(") {
            Some((_, rest)) => Err(rest.strip_suffix(") Z(I)").unwrap().to_owned()),
            None => {
                assert_eq!(answers, format!("G C(COPY {}) Z(I)", rows.len()));
                Ok(rows)
            }
        });
    }
    assert_eq!(outcomes[0], outcomes[1]);
    outcomes.remove(0)
}

#[tokio::test]
async fn text_is_unescaped() {
    let data = b"1\ta\\tb\\\\\\101\\x42\\q\r\n2\t\\N\n3\t\\\\N\n4\ttwo\\\nlines\n5\t\n\\.\n";
    let rows = vec![
        row![1, "a\tb\\ABq"],
        row![2, NULL],
        row![3, "\\N"],
        row![4, "two\nlines"],
        row![5, ""],
    ];
    assert_eq!(copy("t", "", data).await, Ok(rows));
    let rows = vec![row![NULL, "a|b"]];
    assert_eq!(copy("t", "delimiter |, null -, header", b"x\n-|a\\|b").await, Ok(rows));
}

#[tokio::test]
async fn csv_tells_null_from_empty_text() {
    let data = "\u{FEFF}ID,name\r\n1,\r\n2,\"\"\r\n3,\"a,\"\"b\"\"\r\n\n\\.\né\"\n4, x ";
    let rows = vec![row![1, NULL], row![2, ""], row![3, "a,\"b\"\r\n\n\\.\né"], row![4, " x "]];
    assert_eq!(copy("t", "format csv, header match", data.as_bytes()).await, Ok(rows));
    let rows = vec![row!["a"], row![NULL], row![NULL], row!["\\."]];
    assert_eq!(copy("names", "format csv", b"a\n\n\r\n\"\\.\"\n\\.\n").await, Ok(rows));
}

#[tokio::test]
async fn csv_follows_its_options() {
    let long = "x".repeat(1000);
    for (options, data, row) in [
        ("escape \\", r#"1,"a\"b\\c\d""#, row![1, r#"a"b\c\d"#]),
        ("escape \\", r"1,a\b", row![1, r"a\b"]),
        ("quote ~, delimiter |", "1|~a|\"~~~", row![1, "a|\"~"]),
        ("null NA", "NA,\"NA\"", row![NULL, "NA"]),
        ("force_null name", "1,\"\"", row![1, NULL]),
        ("force_not_null name", ",", row![NULL, ""]),
        ("encoding utf-8", &format!("1,\"{long}\""), row![1, long.as_str()]),
    ] {
        let copied = copy("t", &format!("format csv, {options}"), data.as_bytes()).await;
        assert_eq!(copied, Ok(vec![row]), "{options}");
    }
}

#[tokio::test]
async fn binary_is_read_however_it_is_cut() {
    let data = [BINARY, b"\0\x02\0\0\0\x04\0\0\0\x07\xFF\xFF\xFF\xFF\xFF\xFF"].concat();
    assert_eq!(copy("t", "format binary", &data).await, Ok(vec![row![7, NULL]]));
}

#[tokio::test]
async fn bad_data_and_bad_options_fail_the_copy() {
    let binary = |rest: &[u8]| [BINARY, rest].concat();
    for (options, data, code) in [
        ("", &b"1\n"[..], "22P04"),
        ("", b"1\ta\tb\tc\n", "22P04"),
        ("", b"x\ta\n", "22P02"),
        ("", b"1\t\\377\n", "22021"),
        ("", b"1\ta\rb\n", "22P04"),
        ("", b"\\.\n1\ta\n", "22P04"),
        ("format csv", b"1,\"open\n", "22P04"),
        ("format csv", b"1,5\" nail\n", "22P04"),
        ("format csv", b"1,\"a \"b\" c\"\n", "22P04"),
        ("format csv, header match", b"name,id\n", "22P04"),
        ("format binary", b"not a binary copy at all", "22P04"),
        ("format binary", &binary(b"\0\x03"), "22P04"),
        ("format binary", &binary(b"\0\x02\0\0\0\x04\0"), "22P04"),
        ("format binary", &binary(b"\0\x02\xFF\xFF\xFF\xFE"), "22P04"),
        ("format xml", b"", "22023"),
        ("format binary, header", b"", "22023"),
        ("quote ~", b"", "22023"),
        ("delimiter ab", b"", "22023"),
        ("null a, null b", b"", "22023"),
        ("format csv, force_null missing", b"", "22023"),
        ("on_error ignore", b"", "0A000"),
    ] {
        assert_eq!(copy("t", options, data).await, Err(code.into()), "{options} {data:?}");
    }
}

#[tokio::test]
async fn random_bytes_give_rows_or_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    for options in ["", "format csv", "format csv, escape \\"].iter().cycle().take(600) {
        let data: Vec<_> = (0..8).flat_map(|_| random.choice(*b"aaax1\\\\\"\",.\r\n")).collect();
        let outcome = copy("names", options, &data).await;
        assert!(outcome.err().is_none_or(|code| code.starts_with("22")), "{options} {data:?}");
    }
}

#[tokio::test]
async fn an_error_names_its_record_and_column() {
    let server = Server::start().await;
    let mut raw = Raw::log_in(&server).await;
    let messages = [query("BEGIN; COPY t FROM STDIN"), message(b'd', b"1\ta\nx\tb\n")];
    assert_eq!(raw.ask(messages).await, "C(BEGIN) G E(22P02) Z(E)");
    assert!(raw.error.contains("MCOPY record 2: column \"id\": "), "{:?}", raw.error);
}

#[tokio::test]
async fn a_driver_copies_and_can_give_up() {
    let server = Server::start().await;
    let client = server.client().await;
    let mut sink = Box::pin(client.copy_in("COPY t FROM STDIN").await.unwrap());
    sink.send(Bytes::from("1\ta\n")).await.unwrap();
    drop(sink);

    let sink = client.copy_in("COPY t FROM STDIN (format binary)").await.unwrap();
    let mut writer = pin!(BinaryCopyInWriter::new(sink, &[Type::INT4, Type::TEXT]));
    for id in 0..5000 {
        writer.as_mut().write(&[&id, &"name"]).await.unwrap();
    }
    assert_eq!(writer.finish().await.unwrap(), 5000);
    let rows = client.query("COPIED", &[]).await.unwrap();
    let rows = rows.iter().map(|row| (row.get(0), row.get(1)));
    assert!(rows.eq((0..5000_i32).map(|id| (id, "name"))));
}
