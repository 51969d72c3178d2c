//! Backslashes are escapes where the file shows that a database wrote it, and otherwise text.

use super::*;

const TABLE: &str = "id=int32 v=text";

#[test]
fn a_database_export_needs_no_option() {
    for (file, rows) in [
        // PostgreSQL's text
        ("id\tv\n1\t\\N\n2\t\n3\tNULL\n4\t\\\\N\n", &["1|∅", "2|", "3|NULL", "4|\\N"][..]),
        ("id\tv\r\n1\t\\N\r\n2\t a\\tb\\r\\n \r\n", &["1|∅", "2| a\tb\r\n "]),
        ("id\tv\n1\t\\N\n2\t\"a\"\n3\tb\n", &["1|∅", "2|\"a\"", "3|b"]),
        ("id\tv\n1\t\"a\" b\n2\t\\N\n", &["1|\"a\" b", "2|∅"]),
        ("id|v\n1|a\\|b\\n\n", &["1|a|b\n"]),
        // MySQL's OUTFILE
        ("id\tv\n1\ta\\\tb\\\nc\\0\r\n", &["1|a\tb\nc\0\r"]),
        (
            "id,v\n1,\"a \\\"b\\\", c\\\\\"\n2,\"\"\n3,\"NULL\"\n",
            &["1|a \"b\", c\\", "2|", "3|NULL"],
        ),
        (
            "\"id\";\"v\"\r\n\"1\";\\N\r\n\"2\";\"\"\r\n\"3\";\"a\\\r\n\"\r\n",
            &["1|∅", "2|", "3|a\r\n"],
        ),
        ("id\tv\n1\t\"a\tb\"\n2\t\\N\n", &["1|a\tb", "2|∅"]),
        // \N among backslashes that are text
        ("id,v\n1,\\N\n2,C:\\Users\\new\n3,\"\\N\"\n", &["1|∅", "2|C:\\Users\\new", "3|\\N"]),
        ("id,v\n1,\\N\n2,\"a \"\"b\"\"\"\n", &["1|∅", "2|a \"b\""]),
        ("Report\nid\tv\n1\t\\N\n", &["1|∅"]),
    ] {
        assert_eq!(load(TABLE, file, "").unwrap(), rows, "{file:?}");
        let (created, _) = plan(file, "").unwrap();
        assert_eq!(Vec::from_iter(super::rows(&created).unwrap().iter().map(show)), rows);
        assert!(notes(&created).contains("--backslashes text"), "{file:?}");
    }
}

#[test]
fn other_backslashes_are_text() {
    for value in ["C:\\Users\\new", "C:\\", "\\\\server\\share", "\\d+\\n"] {
        for delimiter in [',', ';', '\t'] {
            for quote in ["", "\""] {
                let file = format!("id{delimiter}v\n1{delimiter}{quote}{value}{quote}\n");
                let load = existing(TABLE, &file, "").unwrap();
                assert_eq!(show(&rows(&load).unwrap()[0]), format!("1|{value}"));
                assert_eq!(notes(&load), "");
            }
        }
    }
    assert_eq!(load(TABLE, "id,v\n1,C:\\new\n", "").unwrap(), ["1|C:\\new"]);
    assert_eq!(
        load(TABLE, "id\tv\n1\t\\N\n2\t\n", "--backslashes text").unwrap(),
        ["1|\\N", "2|∅"]
    );
    assert_eq!(load(TABLE, "id\tv\n1\t\\N\n2\tNA\n", "--null NA").unwrap(), ["1|\\N", "2|∅"]);
}

#[test]
fn a_file_with_two_readings_names_the_options_that_give_them() {
    let (escape, text) = ("--backslashes escape", "--backslashes text");
    for (file, line, options, rows) in [
        ("id\tv\n1\tC:\\new\n", 2, [escape, text], ["1|C:\new", "1|C:\\new"]),
        ("\"id\",\"v\"\n\"1\",\"a\\\\b\"\n", 2, [escape, text], ["1|a\\b", "1|a\\\\b"]),
        ("id,v\n1,C:\\new\n2,\\N\n", 2, [escape, text], ["1|C:\new", "1|C:\\new"]),
        ("id\tv\n1\t\"a\"\"\"\n2\t\\N\n", 2, ["--no-quotes", text], ["1|\"a\"\"\"", "1|a\""]),
    ] {
        for (option, row) in options.into_iter().zip(rows) {
            refused(load(TABLE, file, ""), &format!("line {line}:"), option);
            assert_eq!(load(TABLE, file, option).unwrap()[0], row);
        }
    }
    let rfc = existing(TABLE, "id,v\n1,\"a\\\\b\"\n", "").unwrap();
    assert_eq!(show(&rows(&rfc).unwrap()[0]), "1|a\\\\b");
    assert!(notes(&rfc).contains("on line 2; if MySQL wrote the file, pass --backslashes escape"));
}

#[test]
fn a_broken_export_is_named_at_its_own_fault() {
    refused(load(TABLE, "id,v\n1,\"a\\\"b\"\n2\n", ""), "line 3:", "has 1 field");
    refused(load(TABLE, "id\tv\n1\t\"a\n2\t\\N\n3\tb\tc\n", ""), "line 4:", "has 3 fields");
}

#[test]
fn an_export_with_no_header_has_the_tables_columns() {
    let file = "Ann\t\\N\n\t\n";
    refused(load("a=text b=text", file, ""), "line 1:", "--no-header");
    refused(create(file, ""), "line 1:", "--no-header");
    refused(create(file, "--no-header"), "a new table", "--columns");
    assert_eq!(load("a=text b=text", file, "--no-header").unwrap(), ["Ann|∅", "|"]);
}

#[test]
fn null_in_a_fully_quoted_file_is_told_where_it_could_be_text() {
    let file = "\"id\",\"v\"\n\"NULL\",\"a\"\n\"2\",\"NULL\"\n";
    assert_eq!(load(TABLE, file, "").unwrap(), ["∅|a", "2|∅"]);
    let told = notes(&existing(TABLE, file, "").unwrap());
    assert!(told.ends_with("on line 3 in column \"v\"; --null '' keeps it as text"), "{told}");
    assert_eq!(load("id=text v=text", file, "--null=").unwrap(), ["NULL|a", "2|NULL"]);
    assert_eq!(notes(&existing(TABLE, file.replace("\"NULL\"\n", "\"b\"\n"), "").unwrap()), "");
}
