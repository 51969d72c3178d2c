//! Seeded files: written values come back, and noise never panics.

use fastrand::Rng;
use sillage_proto::v1::Value;

use super::*;

const PIECES: [&str; 32] = [
    ",", ";", "\t", "\"", "\n", "\r", " ", "NULL", "0", "1", "007", "2020", ".", "-", "/", ":",
    "e", "é", "\u{A0}", "😀", "{", "}", "[", "]", "\\", "0x", "true", "sep=", "\"a\":", "Feb",
    "PM", "T",
];

fn noise(rng: &mut Rng, most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect()
}

fn csv_field(text: Option<&str>) -> String {
    let Some(text) = text else { return String::new() };
    if matches!(text, "" | "NULL") || text.trim() != text || text.contains([',', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.to_owned()
    }
}

#[test]
fn written_text_comes_back_from_csv_and_json() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (mut csv, mut json, mut written) = ("id,a,b\n".to_owned(), String::new(), Vec::new());
        for id in 0..rng.i64(1..6) {
            let [a, b] = [(); 2].map(|()| (rng.u8(..5) > 0).then(|| noise(&mut rng, 4)));
            csv += &format!("{id},{},{}\n", csv_field(a.as_deref()), csv_field(b.as_deref()));
            json += &format!("{}\n", serde_json::json!({"id": id, "a": a, "b": b}));
            written.push(Row::from_iter([Value::from(id), a.into(), b.into()]));
        }
        for file in [csv, json] {
            let load = existing("id=int64! a=text b=text", &file, "").unwrap();
            assert_eq!(rows(&load).as_ref(), Ok(&written), "seed {seed}: {file:?}");
            let (load, _) = plan(&file, "--key id").unwrap();
            let shown = |rows: &[Row]| Vec::from_iter(rows.iter().map(show));
            assert_eq!(shown(&rows(&load).unwrap()), shown(&written), "seed {seed}: {file:?}");
        }
    }
}

#[test]
fn noise_is_refused_or_fits_its_inferred_table() {
    let flags = ["", "--decimal-mark comma --date-order dmy", "--no-quotes --keep-spaces"];
    let mut inferred = 0;
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let start = ["", "a\n", "a;b\n", "{\"a\":"][rng.usize(..4)];
        let file = format!("{start}{}", noise(&mut rng, 10));
        let flags = format!("--empty-rows keep {}", flags[rng.usize(..flags.len())]);
        if let Ok((load, _)) = plan(&file, &flags) {
            assert_eq!(rows(&load).err(), None, "seed {seed}: {file:?}");
            inferred += 1;
        }
        let kind = ["int32", "decimal", "date", "time", "timestamptz"][rng.usize(..5)];
        if let Err(error) = load(&format!("a={kind}"), format!("a\n{file}"), &flags) {
            assert!(error.line.is_some(), "seed {seed}: {error}");
        }
    }
    assert!(inferred > 200, "{inferred}");
}
