//! Each format, byte for byte.

use sillage_client::{
    Lsn, row,
    v1::{Change, ChangeKind, ChangeSchema, Column, Gap, Origin, Page, Row, TypeKind},
};

use super::*;

fn print(format: Format, spreadsheet: bool, names: &[&str], pages: &[Row]) -> String {
    let mut out = Vec::new();
    let mut printer = Printer::new(&mut out, format, CsvOptions { spreadsheet }, names).unwrap();
    for row in pages {
        printer.record(row.values.iter().map(Cell::Value)).unwrap();
        printer.flush().unwrap();
    }
    String::from_utf8(out).unwrap()
}

#[test]
fn csv_tells_null_from_text_that_looks_like_it() {
    let row = row![None::<i64>, "", "NULL", " a", "b\"c,\n", "plain"];
    assert_eq!(
        print(Format::Csv, false, &["a", "b", "c", "d", "e", "f;g"], &[row]),
        "a,b,c,d,e,\"f;g\"\n,\"\",\"NULL\",\" a\",\"b\"\"c,\n\",plain\n"
    );
}

#[test]
fn a_spreadsheet_gets_formulas_as_text_and_numbers_as_numbers() {
    let rows = [row!["=1+1"], row![" @x"], row!["-1.10"], row!["-1+1"], row!["+49"], row![-5]];
    assert_eq!(
        print(Format::Csv, true, &["=a"], &rows),
        "\"'=a\"\n\"'=1+1\"\n\"' @x\"\n-1.10\n\"'-1+1\"\n\"'+49\"\n-5\n"
    );
    assert_eq!(print(Format::Csv, false, &["a"], &rows[..1]), "a\n=1+1\n");
}

#[test]
fn json_uses_strings_where_a_number_would_not_be_exact() {
    let row = row![i64::MAX, 0.1, f64::NAN, f64::NEG_INFINITY, "1.10", vec![0u8, 255], None::<i64>];
    assert_eq!(
        print(Format::Json, false, &["a", "b", "c", "d", "e", "f", "g"], &[row]).trim_end(),
        r#"{"a":9223372036854775807,"b":0.1,"c":"NaN","d":"-Infinity","e":"1.10","f":"0x00FF","g":null}"#
    );
}

#[test]
fn a_table_has_one_header_and_no_control_characters() {
    let rows = [row!["日本語", "\x1b[2J\n\u{9b}\u{202e}"], row![None::<i64>, ""]];
    assert_eq!(
        Vec::from_iter(print(Format::Table, false, &["a", "b\x07"], &rows).lines()),
        [
            r"a       b\u{7}",
            r"------  -------------------------",
            r"日本語  \u{1b}[2J\n\u{9b}\u{202e}",
            r"NULL"
        ]
    );
}

fn schema(id: u32, instance: &str, column: &str) -> ChangeSchema {
    let columns = vec![Column::new("id", TypeKind::Int64), Column::new(column, TypeKind::Text)];
    let (instance, key) = (instance.into(), vec!["id".into()]);
    ChangeSchema { id, instance, columns, key, ..Default::default() }
}

/// An update of `orders`, then a net insert into `notes`.
fn print_changes(format: Format, audit: bool) -> Vec<String> {
    let update = Change {
        lsn: Lsn::new(42, 0).to_string(),
        seqval: 1,
        time: Some("2026-01-05T10:00:00Z".parse().unwrap()),
        schema_id: 1,
        kind: ChangeKind::Update.into(),
        before: Some(row![7, "2011-06-12"]),
        after: Some(row![7, "2011-06-20"]),
        update_mask: vec![0b10],
        user: "ada".into(),
        context: "late".into(),
        ..Default::default()
    };
    let mut insert = Change { seqval: 26, schema_id: 2, before: None, ..update.clone() };
    insert.set_kind(ChangeKind::Insert);
    insert.update_mask.clear();
    let schemas = vec![schema(1, "orders", "due"), schema(2, "notes", "text")];
    let page = Page { changes: vec![update, insert], schemas, ..Default::default() };
    let mut out = Vec::new();
    ChangePrinter::new(&mut out, format, CsvOptions::default(), audit).page(&page).unwrap();
    String::from_utf8(out).unwrap().lines().map(String::from).collect()
}

#[test]
fn a_change_is_one_line_of_json() {
    let lines = print_changes(Format::Json, false);
    let expected = concat!(
        r#"{"lsn":"0x000000000000002A0000","seqval":"0x00000000000000000001","#,
        r#""time":"2026-01-05T10:00:00.000000Z","instance":"orders","op":"update","#,
        r#""changed":["due"],"before":{"id":7,"due":"2011-06-12"},"#,
        r#""after":{"id":7,"due":"2011-06-20"}}"#
    );
    assert_eq!(lines[0], expected);
    assert!(lines[1].contains(r#""op":"insert","changed":null,"before":null,"#));
}

#[test]
fn changes_of_several_instances_share_a_csv_header() {
    let lines = print_changes(Format::Csv, true);
    let tails = Vec::from_iter(lines.iter().map(|line| line.splitn(4, ',').last().unwrap()));
    let header = "instance,op,user,context,changed,before.id,before.due,before.text,\
                  after.id,after.due,after.text";
    let update = "orders,update,ada,late,due,7,2011-06-12,,7,2011-06-20,";
    assert_eq!(tails, [header, update, "notes,insert,ada,late,,,,,7,,2011-06-20"]);
}

#[test]
fn a_table_shows_the_key_and_what_happened() {
    let lines = print_changes(Format::Table, false);
    assert!(lines[2].ends_with("orders    update  id=7  due: 2011-06-12 -> 2011-06-20"));
    assert!(lines[3].ends_with("notes     insert  id=7  text=2011-06-20"));
}

/// Two pages: an insert while the column is `old`, then its replacement by `new` and an insert.
/// The instance has the column `today`.
fn print_altered(format: Format, today: &str, follow: bool) -> (Vec<String>, anyhow::Result<()>) {
    let change = |schema_id, kind: ChangeKind| Change {
        lsn: "L".into(),
        schema_id,
        kind: kind.into(),
        after: (kind == ChangeKind::Insert).then(|| row![schema_id, "v"]),
        statement: if kind == ChangeKind::Schema { "ALTER t" } else { "" }.into(),
        ..Default::default()
    };
    let mut new = schema(2, "t", "new");
    new.columns[1].id = 3;
    new.fills.insert(3, "1.50".into());
    let page = |schema, changes| Page { schemas: vec![schema], changes, ..Default::default() };
    let pages = [
        page(schema(1, "t", "old"), vec![change(1, ChangeKind::Insert)]),
        page(new, vec![change(2, ChangeKind::Schema), change(2, ChangeKind::Insert)]),
    ];
    let mut out = Vec::new();
    let mut printer = ChangePrinter::new(&mut out, format, CsvOptions::default(), false);
    printer.expect(&[schema(0, "t", today)], follow);
    let result = pages.iter().try_for_each(|page| printer.page(page));
    (String::from_utf8(out).unwrap().lines().map(String::from).collect(), result)
}

#[test]
fn a_schema_event_gives_its_statement_and_the_new_columns() {
    let expected = concat!(
        r#""op":"schema","changed":null,"before":null,"after":null,"statement":"ALTER t","#,
        r#""columns":[{"name":"id","type":"int64"},{"name":"new","type":"text","fill":"1.50"}]}"#
    );
    assert!(print_altered(Format::Json, "new", false).0[1].ends_with(expected));
    let (lines, _) = print_altered(Format::Table, "new", false);
    assert!(lines[3].ends_with("ALTER t") && lines[4].ends_with("id=2  new=v"), "{lines:?}");
}

#[test]
fn csv_loses_no_value_when_columns_come_and_go() {
    let tails = |lines: Vec<String>| {
        Vec::from_iter(lines.iter().map(|line| line.splitn(5, ',').last().unwrap().to_owned()))
    };
    assert_eq!(
        tails(print_altered(Format::Csv, "new", false).0),
        [
            "op,changed,before.id,before.new,before.old,after.id,after.new,after.old",
            "insert,,,,,1,,v",
            "schema,ALTER t,,,,,,",
            "insert,,,,,2,v,"
        ]
    );

    let (lines, result) = print_altered(Format::Csv, "old", false);
    assert_eq!(lines.len(), 2);
    assert!(result.unwrap_err().to_string().contains("\"new\", which the CSV header lacks"));

    let lines = tails(print_altered(Format::Csv, "old", true).0);
    assert!(lines[2].ends_with("after.id,after.old,after.new") && lines[4].ends_with(",2,,v"));
}

/// An insert into a mirror, and then a gap.
fn mirrored_page() -> Page {
    let mut schema = schema(1, "t", "v");
    schema.columns[1].source_type = "postgres:text".into();
    let time = Some("2026-01-05T09:00:00Z".parse().unwrap());
    let origin = Origin { position: "1/A".into(), time, resync: false, transaction: "77".into() };
    let gap = Gap { cause: "no slot".into(), from_position: "1/B".into(), ..Gap::default() };
    let lsn = || "0x000000000000002A0000".into();
    let change = |kind: ChangeKind| Change {
        lsn: lsn(),
        schema_id: 1,
        kind: kind.into(),
        ..Change::default()
    };
    let changes = vec![
        Change { after: Some(row![7, "a"]), origin: Some(origin), ..change(ChangeKind::Insert) },
        Change { gap: Some(gap), ..change(ChangeKind::Gap) },
    ];
    Page { changes, schemas: vec![schema], ..Page::default() }
}

fn print_mirrored(format: Format, audit: bool) -> Vec<String> {
    let (page, mut out) = (mirrored_page(), Vec::new());
    let mut printer = ChangePrinter::new(&mut out, format, CsvOptions::default(), audit);
    printer.expect(&page.schemas, false);
    printer.page(&page).unwrap();
    String::from_utf8(out).unwrap().lines().map(String::from).collect()
}

#[test]
fn every_format_has_a_gap_and_an_origin() {
    let ends = |lines: &[String], expected: &[&str]| {
        assert_eq!(lines.len(), expected.len());
        for (line, end) in lines.iter().zip(expected) {
            assert!(line.ends_with(end), "{line}");
        }
    };
    let origin = r#""origin":{"time":"2026-01-05T09:00:00.000000Z","position":"1/A","transaction":"77","resync":false}}"#;
    let gap = concat!(
        r#""op":"gap","changed":null,"before":null,"after":null,"gap":{"cause":"no slot","#,
        r#""from_position":"1/B","to_position":null,"from_time":null,"to_time":null}}"#
    );
    ends(&print_mirrored(Format::Json, false), &[origin, gap]);

    let words = "the source may have missed changes after 1/B: no slot";
    ends(&print_mirrored(Format::Csv, false), &["after.v", ",7,a", &format!("gap,{words},,,,")]);
    ends(
        &print_mirrored(Format::Csv, true),
        &[
            "after.v,source_time,source_position,source_transaction,source_resync",
            ",7,a,2026-01-05T09:00:00.000000Z,1/A,77,false",
            "no slot,,,,,,,,",
        ],
    );
    ends(&print_mirrored(Format::Table, false)[2..], &["v=a", words]);
    let audit = &print_mirrored(Format::Table, true)[2];
    let cells = Vec::from_iter(audit.split_whitespace());
    assert!(cells.ends_with(&["v=a", "2026-01-05T09:00:00.000000Z", "1/A", "77", "false"]));
}

#[test]
fn debezium_has_the_sources_ids_and_a_gap_as_a_message() {
    use base64::{Engine, prelude::BASE64_STANDARD};

    let mut out = Vec::new();
    DebeziumPrinter::new(&mut out, "shop").page(&mirrored_page()).unwrap();
    let lines = serde_json::Deserializer::from_slice(&out).into_iter::<serde_json::Value>();
    let [insert, gap] = &lines.map(Result::unwrap).collect::<Vec<_>>()[..] else { panic!() };
    assert_eq!(insert["source"]["txId"], 77);
    assert_eq!(insert["source"]["lsn"], 0x1_0000_000A_u64);
    assert_eq!([&gap["op"], &gap["message"]["prefix"]], ["m", "sillage.gap"]);
    let content = BASE64_STANDARD.decode(gap["message"]["content"].as_str().unwrap()).unwrap();
    assert!(content.starts_with(br#"{"cause":"no slot","from_position":"1/B""#));
}
