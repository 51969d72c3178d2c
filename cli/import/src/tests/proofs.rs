//! A notation that one row proves holds for all rows, and the user is told if no row proves one.

use super::*;

#[test]
fn one_value_settles_its_column() {
    for (kind, given, stored) in [
        ("date", "05/01/2026|30/11/2026", "2026-01-05|2026-11-30"),
        ("date", "05/01/2026|11/30/2026|2026-02-03", "2026-05-01|2026-11-30|2026-02-03"),
        ("date", "5.1.2026|30.11.2026", "2026-01-05|2026-11-30"),
        ("date", "01/01/2026", "2026-01-01"),
        ("timestamp", "1/2/2026 3:04 PM|1/13/2026", "2026-01-02T15:04:00|2026-01-13T00:00:00"),
        ("decimal", "1.250|19,90|7", "1250|19.90|7"),
        ("decimal", "1,250|0,125", "1.250|0.125"),
        ("decimal", "1,250|1,250.00|1.250", "1250|1250.00|1.250"),
        ("decimal", "-1\u{A0}250,5|1.250.000", "-1250.5|1250000"),
        ("int64", "3|1\u{A0}200", "3|1200"),
        ("int64", "1,250|1,250,000", "1250|1250000"),
    ] {
        for delimiter in [",", ";", "\t"] {
            let rows = given.split('|').map(|value| format!("x{delimiter}\"{value}\"\n"));
            let file = format!("k{delimiter}v\n{}", String::from_iter(rows));
            let rows = Vec::from_iter(stored.split('|').map(|value| format!("x|{value}")));
            let created = create(&file, "").unwrap();
            assert_eq!((&created[0], &created[1..]), (&format!("k text, v {kind}"), &rows[..]));
            assert_eq!(load(&format!("k=text v={kind}"), &file, "").unwrap(), rows);
        }
    }
    let json = "{\"d\":\"05/01/2026\",\"n\":1.250}\n{\"d\":\"30/11/2026\",\"n\":\"19,90\"}";
    assert_eq!(create(json, "").unwrap()[1..], ["2026-01-05|1.250", "2026-11-30|19.90"]);
}

#[test]
fn a_proof_in_the_last_row_holds_for_the_first() {
    let file = format!("d;n\n{}30/11/2026;19,90\n", "05/01/2026;1.250\n".repeat(5000));
    assert_eq!(create(&file, "").unwrap()[1], "2026-01-05|1250");
    assert_eq!(load("d=date n=decimal", &file, "").unwrap()[0], "2026-01-05|1250");
}

#[test]
fn a_column_with_no_proof_follows_the_others_with_a_note() {
    let file = "a;b;c;d\n05/01/2026;30/11/2026;1.250;19,90\n";
    assert_eq!(create(file, "").unwrap()[1], "2026-01-05|2026-11-30|1250|19.90");
    let told = notes(&existing("a=date b=date c=int32 d=decimal", file, "").unwrap());
    assert!(
        told.contains("\"a\" is read with the day first, like \"30/11/2026\" on line 2"),
        "{told}"
    );
    assert!(
        told.contains("\"c\" is read with a decimal comma, like \"19,90\" on line 2"),
        "{told}"
    );
    // Its own proof comes first, and a column of text proves nothing.
    assert_eq!(create("a,b\n13/01/2026,01/13/2026\n", "").unwrap()[1], "2026-01-13|2026-01-13");
    assert_eq!(load("a=decimal b=text", "a,b\n1.250,\"1,2\"\n", "").unwrap(), ["1.250|1,2"]);
    assert_eq!(create("a,b\n1.5,\"1,2\"\n", "").unwrap(), ["a decimal, b text", "1.5|1,2"]);
}

#[test]
fn what_no_row_settles_names_its_line_and_option() {
    let (order, mark) = ("--date-order dmy or mdy", "--decimal-mark point or comma");
    for (columns, file, line, cause) in [
        ("a=date", "a\n2026-01-01\n05/01/2026\n", 3, order),
        ("a=date b=date", "a,b\n05/01/2026,30.11.2026\n", 2, order),
        ("a=date b=date c=date", "a,b,c\n05/01/2026,30/11/2026,11/30/2026\n", 2, order),
        ("a=date", "a\n30/11/2026\n11/30/2026\n", 3, "but \"30/11/2026\" on line 2 with the day"),
        ("a=decimal b=text", "a;b\n7;x\n1.250;y\n", 3, mark),
        ("a=decimal b=text", "a,b\n\"1,250\",y\n", 2, mark),
        (
            "a=decimal b=text",
            "a;b\n1,5;x\n2.5;y\n",
            3,
            "but \"1,5\" on line 2 with a decimal comma",
        ),
    ] {
        refused(load(columns, file, ""), &format!("line {line}, column \"a\":"), cause);
        let told =
            plan(file, "").map_or_else(|error| error.to_string(), |(_, notes)| notes.concat());
        assert!(told.contains(cause) && told.contains(&format!("line {line}")), "{told}");
    }
    refused(create("a,b\n1.250,\"1,2\"\n", ""), "line 2, column \"a\":", mark);
}

#[test]
fn an_option_beats_a_proof() {
    refused(load("a=date", "a\n30/11/2026\n", "--date-order mdy"), "line 2,", "2026-30-11");
    assert_eq!(create("a;b\n1.250;1,5\n", "--decimal-mark point").unwrap()[1], "1.250|1,5");
    assert_eq!(create("a;b\n1.250;1,5\n", "--type a=text").unwrap()[1], "1.250|1.5");
}
