//! Infers a table's columns and types from all the rows of a file.
//!
//! Every row of the file fits the inferred table. The types also leave room for later rows:
//! integers are 64 bits wide, text and decimals have no size limit, and only the key columns are
//! `NOT NULL`. A Parquet file keeps the types that it has.

mod class;
mod evidence;
mod type_override;

use sillage_proto::{
    excerpt,
    name::{self, TableName},
    v1::{Column, Table, TypeKind},
};
pub use type_override::TypeOverride;

use self::{class::Class, evidence::Evidence};
use crate::{
    Error, Input, Load, Mode, Result, bind,
    notation::{self, Notation},
    proof,
    read::{Field, Reader, Record, Syntax},
};

impl Load {
    /// Reads all of `input`, and plans its load into a new table `name` with the primary key `key`.
    /// `types` overrides the inferred types of some columns.
    pub fn infer(
        input: Input,
        name: TableName,
        key: &[String],
        types: &[TypeOverride],
        mode: Mode,
    ) -> Result<Load> {
        let reader = input.reader()?;
        check_header(&reader, &input)?;
        let findings = proof::find(&input, |name| {
            let chosen = types
                .iter()
                .rfind(|chosen| bind::find([name].into_iter(), &chosen.column).is_some());
            chosen.map(|chosen| chosen.column_type).or(reader.declared(name)).map(|of| of.kind())
        })?;
        drop(reader);
        let (table, notes) = propose(&input, &findings, name, key, types)?;
        Ok(Load::assemble(input, table, mode, findings, notes))
    }
}

/// Returns the inferred table, and notes on why columns that look like numbers or dates are text.
fn propose(
    input: &Input,
    findings: &[proof::Finding],
    name: TableName,
    key: &[String],
    types: &[TypeOverride],
) -> Result<(Table, Vec<String>)> {
    let unknown = proof::Finding::default();
    let finding = |slot: usize| findings.get(slot).unwrap_or(&unknown);
    let mut reader = input.reader()?;
    let mut evidence = Vec::new();
    let mut record = Record::default();
    while reader.next(&mut record)? {
        evidence.resize_with(reader.names().len(), Evidence::default);
        for field in record.fields() {
            evidence[field.slot].add(field, record.line, finding(field.slot).notation);
        }
    }
    evidence.resize_with(reader.names().len(), Evidence::default);
    bind::check_ignored(reader.names(), &input.options)?;
    let (names, evidence): (Vec<&str>, Vec<(usize, Evidence)>) =
        (reader.names().iter().map(String::as_str).zip(evidence.into_iter().enumerate()))
            .filter(|(name, _)| !bind::is_ignored(name, &input.options))
            .unzip();
    if names.is_empty() {
        return Err(Error::new("the file has no columns to make a table of"));
    }
    let find = |option, wanted: &str| {
        let names = names.iter().copied();
        bind::find(names.clone(), wanted).ok_or_else(|| bind::unknown(option, wanted, names))
    };
    let mut chosen = Vec::from_iter(names.iter().map(|name| reader.declared(name)));
    for TypeOverride { column, column_type } in types {
        chosen[find("--type", column)?] = Some(*column_type);
    }
    let mut table = Table { schema: name.schema, name: name.table, ..Table::default() };
    let mut notes = Vec::new();
    for ((name, (slot, evidence)), chosen) in names.iter().zip(&evidence).zip(chosen) {
        if let Some(twin) = table.columns.iter().find(|twin| name::matches(&twin.name, name)) {
            let twin = excerpt(&twin.name);
            let message = format!("only case tells it from {twin}; rename one with --columns");
            return Err(Error::new(message).in_column(name));
        }
        if chosen.is_none() {
            evidence.check(name)?;
            notes.extend(evidence.note(name, finding(*slot)));
        }
        table.columns.push(Column::new(*name, chosen.unwrap_or(evidence.kind().into())));
    }
    for wanted in key {
        let column = &mut table.columns[find("--key", wanted)?];
        if std::mem::replace(&mut column.not_null, true) {
            return Err(Error::new("--key names it twice").in_column(&column.name));
        }
        table.primary_key.push(column.name.clone());
    }
    Ok((table, notes))
}

/// Refuses a header that looks like data. A file with no header would otherwise lose its first row.
fn check_header(reader: &Reader, input: &Input) -> Result<()> {
    let Some(line) = reader.header_line().filter(|_| input.options.columns.is_empty()) else {
        return Ok(());
    };
    let Some(text) = reader.names().first() else { return Ok(()) };
    let class =
        class::classify(Field { slot: 0, syntax: Syntax::Plain, text }, Notation::default());
    let typed = matches!(class, Some(Class::Typed(kind)) if kind != TypeKind::Bool);
    if typed
        || (matches!(class, Some(Class::OtherDate | Class::OtherNumber))
            && notation::is_value(text))
    {
        let message = format!(
            "{} looks like a value and not the name of a column; name the columns with \
                 --columns, and add --no-header if this line is a row",
            excerpt(text)
        );
        return Err(Error::at(line, message));
    }
    Ok(())
}
