use bytes::Bytes;
use sillage_proto::v1::Value;

use crate::{Cell, Field, Logical, Reader, Type, Writer};

fn draw(random: &mut fastrand::Rng, of: Type) -> Cell<'static> {
    match of {
        _ if random.u8(..5) == 0 => Cell::Null,
        Type::Boolean => Cell::Bool(random.bool()),
        Type::Int => Cell::Int(random.i32(..).into()),
        Type::Long => Cell::Int(random.i64(..)),
        Type::Double => Cell::Double(random.f64() * 1e300 - 5e299),
        Type::Decimal { precision, .. } => {
            let most = 10i128.pow(precision) - 1;
            Cell::Decimal(
                *random.choice(&[most, -most, 0, random.clone().i128(-most..most)]).unwrap(),
            )
        }
        Type::Date => Cell::Int(random.i64(-2_000_000..9_000_000)),
        Type::Timestamp | Type::TimestampTz => Cell::Int(random.i64(-(1 << 57)..1 << 60)),
        Type::String => {
            let text = String::from_iter((0..random.usize(..90)).map(|_| random.char(..)));
            Cell::Bytes(text.into_bytes().into())
        }
        Type::Binary => {
            Cell::Bytes(Vec::from_iter((0..random.usize(..90)).map(|_| random.u8(250..))).into())
        }
    }
}

fn fields() -> Vec<Field> {
    let names = "boolean int long double date timestamp timestamptz string binary".split(' ');
    let decimals = (1..=38).map(|precision| Type::Decimal { precision, scale: precision / 2 });
    let types = names.map(|name| name.parse().unwrap()).chain(decimals);
    (1..)
        .zip(types)
        .map(|(id, of)| Field { id, name: format!("c{id}"), of, is_required: false })
        .collect()
}

fn read(file: Bytes) -> sillage_proto::Result<Vec<Vec<Cell<'static>>>> {
    let reader = Reader::open(file)?;
    let columns =
        Vec::from_iter((0..reader.columns.len()).filter(|&at| reader.columns[at].of.is_some()));
    let (mut scan, mut rows) = (reader.scan(columns.clone()), Vec::new());
    while let Some(batch) = scan.next_batch()? {
        let row =
            |row| Vec::from_iter((0..columns.len()).map(|at| batch.cell(at, row).into_owned()));
        rows.extend((0..batch.rows).map(row));
    }
    Ok(rows)
}

#[test]
fn every_type_comes_back_as_it_was_written_and_lies_within_its_bounds() {
    let (mut random, fields) = (fastrand::Rng::with_seed(1), fields());
    let mut row = || Vec::from_iter(fields.iter().map(|field| draw(&mut random, field.of)));
    let rows = Vec::from_iter((0..1500).map(|_| row()));
    let mut writer = Writer::new(Vec::new(), fields.clone()).unwrap();
    for (number, row) in rows.iter().enumerate() {
        writer.push(row).unwrap();
        if [0, 1, 9].contains(&number) {
            writer.flush().unwrap();
        }
    }
    let (summary, file) = writer.finish().unwrap();
    let file = file.clone();
    assert_eq!((summary.rows, summary.bytes, summary.offsets.len()), (1500, file.len() as u64, 4));
    let reader = Reader::open(Bytes::from(file.clone())).unwrap();
    for (at, field) in fields.iter().enumerate() {
        assert_eq!(reader.columns[at].of, Some(Logical::Plain(field.of)));
        let (least, most) = summary.columns[at].bounds.clone().unwrap();
        let cells =
            Vec::from_iter(rows.iter().map(|row| &row[at]).filter(|cell| **cell != Cell::Null));
        assert_eq!(summary.columns[at].nulls as usize, rows.len() - cells.len());
        for cell in cells {
            assert!(least <= *cell && *cell <= most, "{cell:?} of {}", field.of);
            let value = field.of.value(cell.clone()).unwrap();
            assert_eq!(field.of.cell(&value).as_ref(), Ok(cell), "{value} of {}", field.of);
        }
    }
    assert!(read(file.into()).unwrap() == rows);
}

#[test]
fn full_row_groups_keep_their_order() {
    let field = Field { id: 1, name: "a".into(), of: Type::Binary, is_required: true };
    let rows = Vec::from_iter((0..40).map(|byte| vec![Cell::Bytes(vec![byte; 1 << 20].into())]));
    let mut writer = Writer::new(Vec::new(), vec![field]).unwrap();
    rows.iter().for_each(|row| writer.push(row).unwrap());
    let (summary, file) = writer.finish().unwrap();
    assert!(summary.offsets.len() == 4 && read(file.clone().into()).unwrap() == rows);
}

#[test]
fn strings_come_back_from_many_pages_with_their_bounds_however_many_are_null_or_equal() {
    let mut random = fastrand::Rng::with_seed(3);
    for (nulls, distinct, longest) in
        [(0, 1 << 30, 40), (3, 1 << 30, 9), (8, 1 << 30, 200), (3, 50, 40), (3, 1 << 30, 400)]
    {
        let field = Field { id: 1, name: "a".into(), of: Type::String, is_required: nulls == 0 };
        let mut cell = |_| match fastrand::Rng::with_seed(random.u64(..distinct)) {
            _ if random.u8(..10) < nulls => Cell::Null,
            mut own => Cell::Bytes(
                vec![own.alphanumeric() as u8; own.usize(..longest)]
                    .into_iter()
                    .chain(own.u32(..).to_string().bytes())
                    .collect(),
            ),
        };
        let rows = Vec::from_iter((0..45_003).map(|number| vec![cell(number)]));
        let mut writer = Writer::new(Vec::new(), vec![field]).unwrap();
        rows.iter().for_each(|row| writer.push(row).unwrap());
        let (summary, file) = writer.finish().unwrap();
        let (least, most) = summary.columns[0].bounds.clone().unwrap();
        let strings = Vec::from_iter(rows.iter().flatten().filter(|own| **own != Cell::Null));
        assert!(strings.iter().all(|own| least <= **own && **own <= most));
        assert_eq!(summary.columns[0].nulls as usize, rows.len() - strings.len());
        assert!(read(file.clone().into()).unwrap() == rows);
    }
}

#[test]
fn a_value_fits_exactly_or_is_refused() {
    for (of, text, cell) in [
        ("decimal(5,2)", "-123.4", Some(Cell::Decimal(-12340))),
        ("decimal(5,2)", "1.2300", Some(Cell::Decimal(123))),
        ("decimal(5,2)", "1.234", None),
        ("decimal(5,2)", "1000", None),
        ("decimal(5,2)", "NaN", None),
        ("date", "1969-12-31", Some(Cell::Int(-1))),
        ("date", "infinity", None),
        ("date", "0000-00-00", None),
        ("timestamp", "1969-12-31T23:59:59.999999", Some(Cell::Int(-1))),
        ("timestamp", "1970-01-01T00:00:00.000000001", None),
        ("timestamp", "294276-12-31 00:00:00", None),
        ("timestamptz", "1970-01-01T02:00:01+02:00", Some(Cell::Int(1_000_000))),
    ] {
        assert_eq!(of.parse::<Type>().unwrap().cell(&Value::from(text)).ok(), cell, "{text}");
    }
    assert!(Type::Int.cell(&Value::from(1i64 << 31)).is_err());
}

#[test]
fn a_file_that_is_cut_short_is_refused_and_no_damage_panics() {
    let (mut random, fields) = (fastrand::Rng::with_seed(2), &fields()[..11]);
    let mut writer = Writer::new(Vec::new(), fields.to_vec()).unwrap();
    for _ in 0..20 {
        writer.push(&Vec::from_iter(fields.iter().map(|own| draw(&mut random, own.of)))).unwrap();
    }
    let file = writer.finish().unwrap().1.clone();
    for _ in 0..300 {
        let (mut damaged, at) = (file.clone(), random.usize(..file.len()));
        assert!(read(file[..at].to_vec().into()).is_err());
        damaged[at] = random.u8(..);
        let _ = read(damaged.into());
    }
}
