//! A seeded table, written as one of many programs would write it in one of many locales. Either
//! the file loads unchanged with no option, or the user is told of an option. A file that proves
//! its notation always loads.

use fastrand::Rng;

use super::*;

const NAMES: [&str; 4] = ["id", "note", "day", "price"];
const PIECES: [&str; 18] = [
    "a", "n", "N", "é", " ", ",", ";", "|", "\t", "\n", "\r", "\"", "\\", "\\N", "NULL", "0", "C:",
    "'",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Writer {
    Csv(char),
    Postgres,
    Mysql,
    MysqlEnclosed(char),
}

impl Writer {
    fn delimiter(self) -> char {
        match self {
            Writer::Csv(delimiter) | Writer::MysqlEnclosed(delimiter) => delimiter,
            Writer::Postgres | Writer::Mysql => '\t',
        }
    }

    fn field(self, text: Option<&str>) -> String {
        let Some(text) = text else {
            return if matches!(self, Writer::Csv(_)) { "" } else { "\\N" }.into();
        };
        let escape = |pairs: &[(char, &str)]| {
            let doubled = text.replace('\\', "\\\\");
            pairs.iter().fold(doubled, |text, &(from, to)| text.replace(from, to))
        };
        match self {
            Writer::Csv(delimiter) => {
                let bare = !matches!(text, "" | "NULL" | "\\N")
                    && text.trim() == text
                    && !text.contains([delimiter, '"', '\n', '\r']);
                if bare { text.into() } else { format!("\"{}\"", text.replace('"', "\"\"")) }
            }
            Writer::Postgres => escape(&[('\t', "\\t"), ('\n', "\\n"), ('\r', "\\r")]),
            Writer::Mysql => escape(&[('\t', "\\\t"), ('\n', "\\\n")]),
            Writer::MysqlEnclosed(_) => format!("\"{}\"", escape(&[('"', "\\\""), ('\n', "\\\n")])),
        }
    }
}

struct Sample {
    file: String,
    rows: Vec<String>,
    /// Whether a row settles every question.
    settled: bool,
}

fn sample(rng: &mut Rng) -> Sample {
    let delimiter = rng.choice([',', ';', '\t']).unwrap();
    let writers =
        [Writer::Csv(delimiter), Writer::Postgres, Writer::Mysql, Writer::MysqlEnclosed(delimiter)];
    let writer = rng.choice(writers).unwrap();
    let (point, group) =
        rng.choice([(".", ""), (".", ","), (",", ""), (",", "."), (",", " ")]).unwrap();
    let (date_form, count) = (rng.usize(..4), rng.usize(1..8));
    let proof = rng.bool().then(|| rng.usize(..count));
    let line = |fields: [Option<&str>; 4]| {
        fields.map(|field| writer.field(field)).join(&writer.delimiter().to_string()) + "\n"
    };
    let title = rng.choice(["", "", "Orders\n", "Orders, 2026\n\n", "# From: shop\n"]).unwrap();
    let (mut file, mut rows) = (title.to_owned() + &line(NAMES.map(Some)), Vec::new());
    for id in 0..count {
        let note = (rng.u8(..5) > 0)
            .then(|| String::from_iter((0..rng.usize(..5)).map(|_| rng.choice(PIECES).unwrap())));
        let (month, day) = (rng.u8(1..13), if proof == Some(id) { 28 } else { rng.u8(1..15) });
        let date = match date_form {
            0 => format!("2026-{month:02}-{day:02}"),
            1 => format!("{day:02}/{month:02}/2026"),
            2 => format!("{month}/{day}/2026"),
            _ => format!("{day:02}.{month:02}.2026"),
        };
        let (thousands, units, cents) = (rng.u8(1..), rng.u16(..1000), rng.u8(..100));
        let price = format!("{thousands}{group}{units:03}{point}{cents:02}");
        file += &line([Some(&id.to_string()), note.as_deref(), Some(&date), Some(&price)]);
        let note = note.as_deref().unwrap_or("∅");
        rows.push(format!("{id}|{note}|2026-{month:02}-{day:02}|{thousands}{units:03}.{cents:02}"));
    }
    if proof.is_some() {
        file += &line([Some("99"), Some("C:\\Users"), None, None]);
        rows.push("99|C:\\Users|∅|∅".into());
    }
    Sample { file, rows, settled: proof.is_some() }
}

#[test]
fn a_table_comes_back_from_any_writer_or_the_user_is_told() {
    let mut exact = 0;
    for seed in 0..500 {
        let Sample { file, rows: written, settled } = sample(&mut Rng::with_seed(seed));
        let created = plan(&file, "--type note=text").map(|(load, _)| load);
        for load in [created, existing("id=int64 note=text day=date price=decimal", &file, "")] {
            let loaded = load.and_then(|load| Ok((rows(&load)?, notes(&load))));
            let told = match &loaded {
                Ok((rows, _)) if rows.iter().map(show).eq(written.iter().cloned()) => {
                    exact += 1;
                    continue;
                }
                Ok((_, notes)) => notes.clone(),
                Err(error) => error.to_string(),
            };
            // With no backslash, an export is also a TSV file, whose words for NULL and quotes
            // differ.
            let also_tsv = !file.contains('\\') && loaded.is_ok();
            let names_an_option = told.contains("line ") && told.contains("--");
            assert!(!settled && (names_an_option || also_tsv), "seed {seed}: {file:?}\n{loaded:?}");
        }
    }
    assert!(exact > 700, "{exact}");
}
