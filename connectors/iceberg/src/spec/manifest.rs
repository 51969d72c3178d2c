//! Manifests, which list a snapshot's files with their statistics, and the list of a snapshot's manifests.

use apache_avro::types::Value;
use serde_json::{Value as Json, json};
use sillage_parquet::{Cell, Field, Summary, Type};
use sillage_proto::Result;

use super::{
    avro::{self, Part, field, list, map, optional, pairs, record, row, some},
    metadata::{Schema, Snapshot},
};

pub const PARQUET: &str = "PARQUET";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Content {
    #[default]
    Data,
    PositionDeletes,
    EqualityDeletes,
}

/// What a snapshot has done with a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Existing,
    Added,
    Deleted,
}

/// A file of rows or of deletes.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub content: Content,
    pub location: String,
    pub format: String,
    pub rows: u64,
    pub bytes: u64,
    /// The snapshot that added it, and the sequence numbers of its rows and of itself.
    pub added: (i64, i64, i64),
    /// By column id: the sizes, and the counts of values, NULLs and NaNs.
    counts: [Vec<(i32, i64)>; 4],
    /// The lower and the upper bounds.
    bounds: [Vec<(i32, Vec<u8>)>; 2],
    offsets: Vec<i64>,
    equality_ids: Vec<i64>,
    /// The one data file that its deletes are of.
    referenced: Option<String>,
}

const COUNTS: [(i32, &str, i32); 4] = [
    (108, "column_sizes", 117),
    (109, "value_counts", 119),
    (110, "null_value_counts", 121),
    (137, "nan_value_counts", 138),
];
const BOUNDS: [(i32, &str, i32); 2] = [(125, "lower_bounds", 126), (128, "upper_bounds", 129)];

fn bound(of: Type, cell: &Cell) -> Vec<u8> {
    match (cell, of) {
        (Cell::Null, _) => Vec::new(),
        (&Cell::Bool(own), _) => vec![own.into()],
        (&Cell::Int(own), Type::Int | Type::Date) => (own as i32).to_le_bytes().into(),
        (Cell::Int(own), _) => own.to_le_bytes().into(),
        (Cell::Double(own), _) => own.to_le_bytes().into(),
        (Cell::Decimal(own), _) => {
            let spare_bits = own.leading_zeros().max(own.leading_ones()) as usize - 1;
            own.to_be_bytes()[spare_bits / 8..].into()
        }
        (Cell::Bytes(own), _) => own.to_vec(),
    }
}

impl Entry {
    /// The entry of a data file that has just been written.
    pub fn new(location: String, added: (i64, i64), fields: &[Field], summary: Summary) -> Entry {
        let Summary { rows, bytes, offsets, columns } = summary;
        let added = (added.0, added.1, added.1);
        let mut entry = Entry {
            location,
            format: PARQUET.into(),
            rows,
            bytes,
            added,
            offsets,
            ..Entry::default()
        };
        for (&Field { id, of, .. }, column) in fields.iter().zip(columns) {
            let counts = [column.bytes, rows as i64, column.nulls, column.nans];
            let kept =
                entry.counts.iter_mut().zip(counts).take(if of == Type::Double { 4 } else { 3 });
            kept.for_each(|(all, count)| all.push((id, count)));
            if let Some((least, most)) = column.bounds {
                entry.bounds[0].push((id, bound(of, &least)));
                entry.bounds[1].push((id, bound(of, &most)));
            }
        }
        entry
    }

    /// Makes it that of the deletes of one data file. A reader finds those by the whole of its location.
    pub fn deletes_of(mut self, path_id: i32, data: &str) -> Entry {
        for (id, bound) in self.bounds.iter_mut().flatten() {
            if *id == path_id {
                *bound = data.into();
            }
        }
        Entry { content: Content::PositionDeletes, referenced: Some(data.into()), ..self }
    }

    fn schema() -> Json {
        let mut file = vec![
            field(134, "content", "int"),
            field(100, "file_path", "string"),
            field(101, "file_format", "string"),
            field(102, "partition", record("r102", Vec::new())),
            field(103, "record_count", "long"),
            field(104, "file_size_in_bytes", "long"),
        ];
        file.extend(COUNTS.map(|(id, name, key)| optional(id, name, map(key, "long"))));
        file.extend(BOUNDS.map(|(id, name, key)| optional(id, name, map(key, "bytes"))));
        file.extend([
            optional(131, "key_metadata", "bytes"),
            optional(132, "split_offsets", list(133, "long")),
            optional(135, "equality_ids", list(136, "int")),
            optional(140, "sort_order_id", "int"),
            optional(143, "referenced_data_file", "string"),
        ]);
        let entry = vec![
            field(0, "status", "int"),
            optional(1, "snapshot_id", "long"),
            optional(3, "sequence_number", "long"),
            optional(4, "file_sequence_number", "long"),
            field(2, "data_file", record("r2", file)),
        ];
        record("manifest_entry", entry)
    }

    fn encode(&self, status: Status, snapshot: i64) -> Value {
        let unless_empty = |all: Vec<Value>| some((!all.is_empty()).then_some(Value::Array(all)));
        let file = row([
            ("content", (self.content as i32).into()),
            ("file_path", self.location.as_str().into()),
            ("file_format", self.format.as_str().into()),
            ("partition", row([])),
            ("record_count", (self.rows as i64).into()),
            ("file_size_in_bytes", (self.bytes as i64).into()),
            (COUNTS[0].1, pairs(&self.counts[0])),
            (COUNTS[1].1, pairs(&self.counts[1])),
            (COUNTS[2].1, pairs(&self.counts[2])),
            (COUNTS[3].1, pairs(&self.counts[3])),
            (BOUNDS[0].1, pairs(&self.bounds[0])),
            (BOUNDS[1].1, pairs(&self.bounds[1])),
            ("key_metadata", some(None::<i32>)),
            ("split_offsets", unless_empty(self.offsets.iter().map(|&own| own.into()).collect())),
            (
                "equality_ids",
                unless_empty(self.equality_ids.iter().map(|&own| (own as i32).into()).collect()),
            ),
            ("sort_order_id", some(None::<i32>)),
            ("referenced_data_file", some(self.referenced.as_deref())),
        ]);
        let sequence = |own: i64| some(Some(own).filter(|_| status != Status::Added));
        row([
            ("status", (status as i32).into()),
            (
                "snapshot_id",
                some(Some(if status == Status::Existing { self.added.0 } else { snapshot })),
            ),
            ("sequence_number", sequence(self.added.1)),
            ("file_sequence_number", sequence(self.added.2)),
            ("data_file", file),
        ])
    }

    /// What an entry leaves out, it inherits from its manifest.
    fn decode(entry: Part, manifest: &Manifest) -> Option<Entry> {
        let (file, number) = (entry.get("data_file"), |name| entry.get(name).number());
        let numbers = |name| file.get(name).items().filter_map(Part::number).collect();
        let sequence = number("sequence_number").unwrap_or(manifest.sequence);
        let contents = [Content::Data, Content::PositionDeletes, Content::EqualityDeletes];
        Some(Entry {
            content: *contents.get(file.get("content").number().unwrap_or(0) as usize)?,
            location: file.get("file_path").text()?,
            format: file.get("file_format").text()?.to_uppercase(),
            rows: file.get("record_count").number()?.try_into().ok()?,
            bytes: file.get("file_size_in_bytes").number()?.try_into().ok()?,
            added: (
                number("snapshot_id").unwrap_or(manifest.snapshot),
                sequence,
                number("file_sequence_number").unwrap_or(sequence),
            ),
            counts: COUNTS.map(|(_, name, _)| file.get(name).pairs(Part::number)),
            bounds: BOUNDS.map(|(_, name, _)| file.get(name).pairs(Part::bytes)),
            offsets: numbers("split_offsets"),
            equality_ids: numbers("equality_ids"),
            referenced: file.get("referenced_data_file").text(),
        })
    }
}

/// A manifest, as a snapshot lists it.
#[derive(Clone, Default)]
pub struct Manifest {
    pub location: String,
    bytes: i64,
    spec: i64,
    has_deletes: bool,
    sequence: i64,
    least_sequence: i64,
    snapshot: i64,
    /// The files and their rows, by [`Status`].
    counts: [(i64, i64); 3],
}

/// In the order of [`Status`], with the ids of the counts of files and of rows.
const STATUSES: [(&str, i32, i32); 3] =
    [("existing", 505, 513), ("added", 504, 512), ("deleted", 506, 514)];

impl Manifest {
    /// A manifest of `snapshot`, with its bytes. Its entries are all of data, or all of deletes.
    pub fn write(
        location: String,
        (schema, spec): (&Schema, i32),
        snapshot: &Snapshot,
        entries: &[(Status, &Entry)],
    ) -> Result<(Manifest, Vec<u8>)> {
        let has_deletes = entries.iter().any(|own| own.1.content != Content::Data);
        let header = [
            ("schema", json!(schema).to_string()),
            ("schema-id", schema.schema_id.to_string()),
            ("partition-spec", "[]".into()),
            ("partition-spec-id", spec.to_string()),
            ("format-version", "2".into()),
            ("content", if has_deletes { "deletes" } else { "data" }.into()),
        ];
        let Snapshot { snapshot_id: snapshot, sequence_number: sequence, .. } = *snapshot;
        let file = avro::write(
            &Entry::schema(),
            &header,
            entries.iter().map(|(status, own)| own.encode(*status, snapshot)),
        )?;
        let (mut counts, mut least_sequence) = ([(0, 0); 3], sequence);
        for &(status, entry) in entries {
            let (files, rows) = counts[status as usize];
            counts[status as usize] = (files + 1, rows + entry.rows as i64);
            least_sequence = least_sequence.min(if status == Status::Deleted {
                sequence
            } else {
                entry.added.1
            });
        }
        let (bytes, spec) = (file.len() as i64, spec.into());
        Ok((
            Manifest {
                location,
                bytes,
                spec,
                has_deletes,
                sequence,
                least_sequence,
                snapshot,
                counts,
            },
            file,
        ))
    }

    /// The files that it lists as part of the table, given its bytes.
    pub fn read(&self, bytes: &[u8]) -> Result<Vec<Entry>> {
        let live = |entry: Part| match entry.get("status").number()? == Status::Deleted as i64 {
            true => Some(None),
            false => Entry::decode(entry, self).map(Some),
        };
        Ok(avro::read(&self.location, bytes, live)?.into_iter().flatten().collect())
    }

    pub fn write_list(snapshot: &Snapshot, manifests: &[Manifest]) -> Result<Vec<u8>> {
        let mut fields = vec![
            field(500, "manifest_path", "string"),
            field(501, "manifest_length", "long"),
            field(502, "partition_spec_id", "int"),
            field(517, "content", "int"),
            field(515, "sequence_number", "long"),
            field(516, "min_sequence_number", "long"),
            field(503, "added_snapshot_id", "long"),
        ];
        let order = [Status::Added, Status::Existing, Status::Deleted].map(|own| own as usize);
        let name = |at: usize, what: &str| format!("{}_{what}_count", STATUSES[at].0);
        fields.extend(order.map(|at| field(STATUSES[at].1, &name(at, "files"), "int")));
        fields.extend(order.map(|at| field(STATUSES[at].2, &name(at, "rows"), "long")));
        let summary = vec![
            field(509, "contains_null", "boolean"),
            optional(518, "contains_nan", "boolean"),
            optional(510, "lower_bound", "bytes"),
            optional(511, "upper_bound", "bytes"),
        ];
        fields.push(optional(
            507,
            "partitions",
            json!({"type": "array", "items": record("r508", summary), "element-id": 508}),
        ));
        let encode = |own: &Manifest| {
            let mut values =
                vec![own.location.as_str().into(), own.bytes.into(), Value::Int(own.spec as i32)];
            values.push(Value::Int(own.has_deletes.into()));
            values.extend([own.sequence, own.least_sequence, own.snapshot].map(Value::Long));
            values.extend(order.map(|at| Value::Int(own.counts[at].0 as i32)));
            values.extend(order.map(|at| Value::Long(own.counts[at].1)));
            values.push(some(Some(Value::Array(Vec::new()))));
            Value::Record(
                fields
                    .iter()
                    .map(|field| field["name"].as_str().unwrap_or_default().into())
                    .zip(values)
                    .collect(),
            )
        };
        let header = [
            ("snapshot-id", snapshot.snapshot_id.to_string()),
            ("parent-snapshot-id", json!(snapshot.parent_snapshot_id).to_string()),
            ("sequence-number", snapshot.sequence_number.to_string()),
            ("format-version", "2".into()),
        ];
        avro::write(&record("manifest_file", fields.clone()), &header, manifests.iter().map(encode))
    }

    pub fn read_list(location: &str, bytes: &[u8]) -> Result<Vec<Manifest>> {
        avro::read(location, bytes, |own| {
            let number = |name: &str| own.get(name).number();
            let count = |(status, ..): (&str, i32, i32)| {
                // Older writers have other names for the same fields.
                let files = number(&format!("{status}_files_count"))
                    .or(number(&format!("{status}_data_files_count")));
                files.zip(number(&format!("{status}_rows_count")))
            };
            Some(Manifest {
                location: own.get("manifest_path").text()?,
                bytes: number("manifest_length")?,
                spec: number("partition_spec_id")?,
                has_deletes: number("content") == Some(1),
                sequence: number("sequence_number").unwrap_or(0),
                least_sequence: number("min_sequence_number").unwrap_or(0),
                snapshot: number("added_snapshot_id")?,
                counts: [count(STATUSES[0])?, count(STATUSES[1])?, count(STATUSES[2])?],
            })
        })
    }
}
