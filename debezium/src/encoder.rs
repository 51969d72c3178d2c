//! Writes the keys and the values of one version of a table.

use serde_json::{Value as Json, json};
use sillage_proto::{
    Borrowed, EncodedRow,
    v1::{ChangeSchema, DebeziumFormat, TimeMode},
};

use crate::{
    form::{Form, Loss, Style, Unfit, text_of},
    put, put_text, schema,
    source::{Commit, Rendered, Source, Subject, Upstream, count},
};

/// What happened.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Op {
    /// The row was there when the topic began.
    Read = b'r',
    /// It was inserted.
    Create = b'c',
    /// It was updated.
    Update = b'u',
    /// It was deleted.
    Delete = b'd',
    /// The record is about no row.
    Message = b'm',
}

/// One change. An image is an encoded row.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// What happened.
    pub op: Op,
    /// The row before.
    pub before: Option<&'a [u8]>,
    /// The row after.
    pub after: Option<&'a [u8]>,
    /// Its number in its commit, from 1.
    pub seqval: u64,
    /// Its number among that commit's changes of its table, from 1.
    pub in_table: u64,
    /// For [`Op::Message`], the message.
    pub message: Option<&'a Json>,
}

/// Which row of a change a value is in.
#[derive(Clone, Copy, PartialEq)]
pub enum Image {
    /// The row before.
    Before,
    /// The row after.
    After,
}

/// A value that its form does not hold exactly.
pub struct Lost<'a> {
    /// How it falls short.
    pub loss: Loss,
    /// The row that it is in.
    pub image: Image,
    /// The name of its column.
    pub column: &'a str,
    /// Its exact text.
    pub text: &'a str,
}

struct Field {
    name: String,
    /// Its name in JSON, and a colon.
    label: Vec<u8>,
    form: Form,
    /// False for the columns that a keys-only instance has no values of.
    is_shown: bool,
}

/// The encoder of one version of a table.
pub struct Encoder {
    fields: Vec<Field>,
    /// The place of each of the key's columns among the fields, and its form in the key.
    key: Vec<(usize, Form)>,
    /// With schemas, what precedes the payload of a key, and that of a value. Otherwise empty.
    heads: [Vec<u8>; 2],
    /// What precedes a value that has null in a required column. Its columns are all optional.
    loose_head: Vec<u8>,
    source: Source,
    has_transactions: bool,
}

/// Writes the values of one commit's changes.
pub struct CommitEncoder<'a> {
    encoder: &'a Encoder,
    source: Rendered,
    /// The start of `transaction`, unless that is null.
    transaction: Option<Vec<u8>>,
    times: Vec<u8>,
}

/// What precedes the payload of a key, that of a value, and that of a value whose columns are all optional.
fn heads(subject: Subject, fields: &[Field], key: &[(usize, Form)]) -> [Vec<u8>; 3] {
    let column = |own: &Field, is_loose: bool| {
        schema::field(&own.name, own.form.schema(), is_loose || !own.form.is_required)
    };
    let envelope = |is_loose| {
        let columns = fields.iter().map(|own| column(own, is_loose));
        schema::envelope(subject.topic, subject.upstream, columns.collect())
    };
    let of_key = key.iter().map(|(place, _)| column(&fields[*place], false));
    [schema::structure(&format!("{}.Key", subject.topic), of_key), envelope(false), envelope(true)]
        .map(|schema| format!("{{\"schema\":{schema},\"payload\":").into_bytes())
}

impl Encoder {
    /// `unfit` says what becomes of a value that its form cannot hold. In a key it always stays text, so that no
    /// two keys become one.
    pub fn new(
        subject: Subject,
        table: &ChangeSchema,
        format: DebeziumFormat,
        unfit: Unfit,
    ) -> Encoder {
        let times = match (format.times(), subject.upstream) {
            (TimeMode::Unspecified, Upstream::Mysql) => TimeMode::AdaptiveTimeMicroseconds,
            (TimeMode::Unspecified, _) => TimeMode::Adaptive,
            (given, _) => given,
        };
        let style = Style { decimals: format.decimals(), times, unfit, has_schema: format.schemas };
        let mut fields = Vec::new();
        for column in &table.columns {
            let (form, mut label) = (Form::of(column, style), Vec::new());
            put_text(&mut label, &column.name);
            label.push(b':');
            let is_shown = !table.keys_only || table.key.contains(&column.name);
            fields.push(Field { name: column.name.clone(), label, form, is_shown });
        }
        let places =
            table.key.iter().filter_map(|name| fields.iter().position(|own| own.name == *name));
        let in_key =
            |place| (place, Form::of(&table.columns[place], Style { unfit: Unfit::Text, ..style }));
        let key = Vec::from_iter(places.map(in_key));
        let [of_key, of_value, loose_head] = match format.schemas {
            true => heads(subject, &fields, &key),
            false => Default::default(),
        };
        let heads = [of_key, of_value];
        let source = Source::new(subject, &table.table_schema, &table.table_name);
        Encoder { fields, key, heads, loose_head, source, has_transactions: format.transactions }
    }

    /// Whether the table has a key.
    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    /// Appends the key of a row.
    pub fn key(&self, image: &[u8], out: &mut Vec<u8>) {
        self.write_key(
            self.key
                .iter()
                .map(|(place, _)| EncodedRow::fields(image).nth(*place).unwrap_or_default()),
            out,
        );
    }

    /// Appends a key that is given as a row of its own.
    pub fn bare_key(&self, key: &[u8], out: &mut Vec<u8>) {
        self.write_key(EncodedRow::fields(key), out);
    }

    fn write_key<'a>(&self, values: impl Iterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.heads[0]);
        for (n, ((place, form), value)) in self.key.iter().zip(values).enumerate() {
            out.push(if n == 0 { b'{' } else { b',' });
            out.extend_from_slice(&self.fields[*place].label);
            form.write(Borrowed::read(value), out, &mut |_| {});
        }
        out.extend_from_slice(if self.heads[0].is_empty() { b"}" } else { b"}}" });
    }

    /// Gets ready for the changes of a commit.
    pub fn commit(&self, commit: &Commit) -> CommitEncoder<'_> {
        let id = self.has_transactions.then(|| commit.transaction(self.source.upstream)).flatten();
        let [ms, us, ns] = [1_000_000, 1000, 1].map(|unit| count(commit.time, unit));
        CommitEncoder {
            encoder: self,
            source: self.source.render(commit),
            transaction: id
                .map(|id| format!("{{\"id\":{},\"total_order\":", json!(id)).into_bytes()),
            times: format!("\",\"ts_ms\":{ms},\"ts_us\":{us},\"ts_ns\":{ns}").into_bytes(),
        }
    }

    /// Says whether a required column is null.
    fn row(
        &self,
        row: Option<&[u8]>,
        image: Image,
        out: &mut Vec<u8>,
        report: &mut dyn FnMut(Lost),
    ) -> bool {
        let Some(row) = row else {
            out.extend_from_slice(b"null");
            return false;
        };
        let (mut before, mut is_loose) = (b'{', false);
        for (field, value) in
            self.fields.iter().zip(EncodedRow::fields(row)).filter(|own| own.0.is_shown)
        {
            out.push(std::mem::replace(&mut before, b','));
            out.extend_from_slice(&field.label);
            let value = Borrowed::read(value);
            field.form.write(value, out, &mut |loss| {
                let text = &value.map(text_of).unwrap_or_default();
                report(Lost { loss, image, column: &field.name, text })
            });
            is_loose |= field.form.is_required && out.ends_with(b"null");
        }
        out.extend_from_slice(if before == b'{' { b"{}" } else { b"}" });
        is_loose
    }
}

impl CommitEncoder<'_> {
    /// Appends the value of a change, and passes each loss to `report`.
    pub fn value(&self, event: &Event, out: &mut Vec<u8>, report: &mut dyn FnMut(Lost)) {
        let (start, head) = (out.len(), &self.encoder.heads[1]);
        out.extend_from_slice(head);
        out.extend_from_slice(b"{\"before\":");
        let mut is_loose = self.encoder.row(event.before, Image::Before, out, report);
        out.extend_from_slice(b",\"after\":");
        is_loose |= self.encoder.row(event.after, Image::After, out, report);
        if is_loose {
            out.splice(start..start + head.len(), self.encoder.loose_head.iter().copied());
        }
        out.extend_from_slice(b",\"source\":");
        self.source.write(event.seqval, out);
        out.extend_from_slice(b",\"transaction\":");
        match &self.transaction {
            None => out.extend_from_slice(b"null"),
            Some(start) => {
                out.extend_from_slice(start);
                put(out, &event.seqval);
                out.extend_from_slice(b",\"data_collection_order\":");
                put(out, &event.in_table);
                out.push(b'}');
            }
        }
        out.extend_from_slice(b",\"op\":\"");
        out.push(event.op as u8);
        out.extend_from_slice(&self.times);
        if let Some(message) = event.message {
            out.extend_from_slice(b",\"message\":");
            put(out, message);
        }
        out.extend_from_slice(if head.is_empty() { b"}" } else { b"}}" });
    }
}
