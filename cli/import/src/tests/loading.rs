//! A file's columns are bound to the table's, and a refused row is traced back to its line.

use std::io::{self, Read};

use prost::Message;

use super::*;

#[test]
fn columns_match_by_name_and_none_is_dropped_unseen() {
    let table = "id=int32! name=text note=text";
    assert_eq!(load(table, " NAME ,Id\nAnn,1\n", "").unwrap(), ["1|Ann"]);
    refused(load(table, "id,age\n1,2\n", ""), "line 1, column \"age\":", "--ignore");
    refused(load(table, "1,Ann\n", ""), "line 1, column \"1\":", "--no-header");
    refused(load(table, "id,ID\n1,2\n", ""), "line 1, column \"ID\":", "the same column");
    refused(load(table, "name\nAnn\n", ""), "line 2, column \"id\":", "lacks");
    refused(load(table, "id,name\n1,Ann\n,Bo\n", ""), "line 3, column \"id\":", "cannot be NULL");
    refused(load(table, "{\"id\":1}\n{\"id\":2,\"x\":3}", ""), "line 2, column \"x\":", "no such");
}

#[test]
fn notes_tell_of_absent_columns_and_dropped_spaces() {
    let load = existing("id=int32! name=text note=text", "id,name\n 1,a\n2, b\n", "").unwrap();
    let mut parts = load.parts().unwrap();
    assert_eq!((parts.by_ref().count(), parts.rows()), (1, 2));
    let notes = parts.notes();
    assert!(notes[0].contains("lacks \"note\"") && notes[1].contains("line 3"), "{notes:?}");
}

#[test]
fn a_required_column_may_be_absent_if_it_has_a_default_or_an_identity() {
    let file = "{\"name\":\"Ann\"}\n{}\n";
    let mut load = existing("id=int32! state=text! name=text", file, "--empty-rows keep").unwrap();
    load.table.columns[0].identity = Some(Default::default());
    assert!(rows(&load).unwrap_err().to_string().contains("column \"state\""));

    load.table.columns[1].default_expression = "'new'".into();
    assert_eq!(rows(&load).unwrap().iter().map(show).collect::<Vec<_>>(), ["Ann", "∅"]);
    let mut parts = load.parts().unwrap();
    assert_eq!(parts.by_ref().count(), 1);
    assert!(parts.notes()[0].ends_with("\"state\", which new rows get by default"));

    let upsert = upsert("id=int32! v=text", "v\na\n");
    assert!(rows(&upsert).unwrap_err().to_string().contains("by which --upsert finds rows"));
}

#[test]
fn rows_of_units_and_totals_are_pointed_out() {
    let table = "item=text! weight=text";
    refused(load(table, "item,weight\n,kg\n", ""), "line 2, column \"item\":", "--skip 2");
    let load = existing(table, "item,weight\nnail,2\nTotal,2\n", "").unwrap();
    let mut parts = load.parts().unwrap();
    assert_eq!(parts.by_ref().count(), 1);
    assert_eq!(parts.notes(), ["line 3 looks like totals; --last-line 2 leaves it out"]);
}

#[test]
fn an_upsert_sets_only_the_keys_that_an_object_has() {
    let file = "{\"id\":1,\"a\":1}\n{\"a\":null,\"id\":2}\n\n{\"id\":3,\"b\":3}\n";
    let load = upsert("id=int32! a=int32 b=int32", file);
    let operations = load.parts().unwrap().flat_map(|part| part.unwrap().operations);
    let shapes = operations.map(|operation| match operation.kind {
        Some(Kind::Upsert(upsert)) => format!("{} {}", upsert.columns.join(","), upsert.rows.len()),
        other => panic!("{other:?}"),
    });
    assert_eq!(Vec::from_iter(shapes), ["id,a 2", "id,b 1"]);
    let lines =
        [(0, 1), (1, 0), (1, 1), (2, 0)].map(|(operation, row)| load.line_of(operation, row));
    assert_eq!(lines, [Some(2), Some(4), None, None]);
}

/// A JSON array on one line, with no end.
struct Endless;

impl Rereadable for Endless {
    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        struct Cycle(io::Cursor<String>);
        impl Read for Cycle {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.set_position(self.0.position() % self.0.get_ref().len() as u64);
                self.0.read(buffer)
            }
        }
        let object = format!("{{\"v\":\"{}\"}},", "x".repeat(10_000));
        Ok(Box::new(b"[".chain(Cycle(io::Cursor::new(object)))))
    }
}

#[test]
fn parts_are_about_a_mebibyte_and_need_no_end_of_file() {
    let input = Input::new(Path::new("-"), Endless, Options::default(), None).unwrap();
    let load = Load::new(input, table("v=text"), Mode::Insert).unwrap();
    let size = |part: Result<Part>| part.unwrap().operations[0].encoded_len() >> 14;
    assert_eq!(Vec::from_iter(load.parts().unwrap().take(2).map(size)), [64, 64]);
}

#[test]
fn a_row_of_a_later_part_finds_its_line() {
    let row = format!("\"{}\n\"\n", "x".repeat(400_000));
    let load = existing("v=text", format!("v\n{}", row.repeat(5)), "").unwrap();
    assert_eq!(load.line_of(1, 1), Some(10));
}
