//! Encodes Sillage's errors, notices, columns and rows as PostgreSQL's messages.
//!
//! The protocol's strings end at a zero byte, so any zero byte in text from a user is replaced.

use bytes::BytesMut;
use pgwire::messages::{
    data::{DataRow, FieldDescription, RowDescription},
    response::{CommandComplete, ErrorResponse, NoticeResponse},
};
use sillage_frontend::postgres;
use sillage_proto::{
    Error, Reason, Result, excerpt,
    v1::{Column, Row, sql_result::Done},
};

use crate::{
    error::at,
    types::{Format, Formats},
    value,
};

pub fn error(error: &Error) -> ErrorResponse {
    failure("ERROR", error)
}

pub fn fatal(error: &Error) -> ErrorResponse {
    failure("FATAL", error)
}

fn failure(severity: &str, error: &Error) -> ErrorResponse {
    let mut fields = fields(severity, error.sqlstate(), &error.message);
    let mut details = Vec::new();
    for (name, value) in &error.facts {
        match name.as_str() {
            "constraint" => fields.push((b'n', clean(value))),
            "routine" => fields.push((b'R', clean(value))),
            "line" if value != "1" => fields.push((b'W', clean(&format!("line {value}")))),
            // The last three are positions in a gRPC write, which a SQL client has not seen.
            "line" | "sqlstate" | "operation" | "row" | "column" => {}
            _ => details.push(format!("{name}={value}")),
        }
    }
    if !details.is_empty() {
        fields.push((b'D', clean(&details.join(", "))));
    }
    ErrorResponse::new(fields)
}

pub fn notice(text: &str) -> NoticeResponse {
    NoticeResponse::new(fields("NOTICE", "00000", text))
}

pub fn warning(text: &str) -> NoticeResponse {
    NoticeResponse::new(fields("WARNING", "01000", text))
}

fn fields(severity: &str, sqlstate: &str, message: &str) -> Vec<(u8, String)> {
    let fields = [(b'S', severity), (b'V', severity), (b'C', sqlstate), (b'M', message)];
    fields.map(|(code, text)| (code, clean(text))).into()
}

fn clean(text: &str) -> String {
    text.replace('\0', "\u{FFFD}")
}

/// The command tag that PostgreSQL would send for a finished statement.
pub fn complete(done: &Done) -> CommandComplete {
    CommandComplete::new(match (done.command.as_str(), done.rows) {
        // The zero was once the new row's object id.
        ("INSERT", rows) => format!("INSERT 0 {}", rows.unwrap_or(0)),
        (command, Some(rows)) => format!("{command} {rows}"),
        (command, None) if command.starts_with("DEALLOCATE ") && command != "DEALLOCATE ALL" => {
            "DEALLOCATE".to_owned()
        }
        (command @ ("CREATE USER" | "ALTER USER" | "DROP USER"), None) => {
            command.replace("USER", "ROLE")
        }
        (command, None) => clean(command),
    })
}

pub fn columns(columns: &[Column], formats: &Formats) -> Result<RowDescription> {
    count(columns)?;
    let field = |(index, column): (usize, &Column)| {
        let (oid, size, modifier) = postgres::describe(column.column_type());
        let format = i16::from(formats.of(index) == Format::Binary);
        FieldDescription::new(clean(&column.name), 0, 0, oid, size, modifier, format)
    };
    Ok(RowDescription::new(columns.iter().enumerate().map(field).collect()))
}

pub fn row(row: Row, columns: &[Column], formats: &Formats) -> Result<DataRow> {
    if row.values.len() != columns.len() {
        return Err(Error::new(Reason::Internal, "a row does not match the result's columns"));
    }
    let mut data = BytesMut::with_capacity(16 * columns.len());
    for (index, (value, column)) in row.values.into_iter().zip(columns).enumerate() {
        value::write(value, column.column_type(), formats.of(index), &mut data)
            .map_err(|error| at(&format!("column {}", excerpt(&column.name)), error))?;
    }
    Ok(DataRow::new(data, count(columns)?))
}

/// Fails if these rows cannot be encoded in the text format, as a simple query sends them.
pub fn check_rows(columns: &[Column], rows: &[Row]) -> Result<()> {
    rows.iter().try_for_each(|given| row(given.clone(), columns, &Formats::default()).map(drop))
}

/// The number of columns, which the protocol holds in 16 bits.
pub fn count(columns: &[Column]) -> Result<i16> {
    i16::try_from(columns.len())
        .map_err(|_| Error::limit(i16::MAX, "a result has too many columns; select fewer"))
}
