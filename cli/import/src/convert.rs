//! Converts a field to a value of its column's type. The last step is `ColumnType::admit`, the
//! check that the cluster applies too, so a value that passes here is stored unchanged.

use sillage_proto::{
    excerpt,
    types::Decimal,
    v1::{ColumnType, TypeKind as T, Value},
};

use crate::{
    DecimalMark, advice,
    notation::{self, Notation, is_date_type, is_number_type},
    read::{Field, Syntax},
};

/// Converts `field`, which is on `line` and in the notation `written`, to the type `to`. The error
/// is a message with advice.
pub fn value(field: Field, to: ColumnType, written: Notation, line: u64) -> Result<Value, String> {
    let kind = to.kind();
    let text = if matches!(kind, T::Text | T::Json) { field.text } else { field.text.trim() };
    if field.syntax == Syntax::Null || (text.is_empty() && kind != T::Text) {
        return Ok(Value::NULL);
    }
    let respelled = match kind {
        // Older writers do not mark their text, or their UUIDs.
        T::Text | T::Json if field.syntax == Syntax::Binary => {
            let bytes =
                hex::decode(&text[2..]).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            Some(bytes.ok_or("its bytes are not UTF-8; load them into a column of bytes")?)
        }
        T::Uuid if field.syntax == Syntax::Binary => Some(text[2..].into()),
        _ if is_number_type(kind) => number(Field { text, ..field }, kind, written.mark)?,
        _ if is_date_type(kind) => notation::date(text, written.order),
        T::Time => notation::clock(text),
        _ => None,
    };
    let mut value = respelled.map_or_else(|| Value::from(text), Value::from);
    let Err(error) = to.admit(&mut value) else { return Ok(value) };
    let advice = match kind {
        _ if is_number_type(kind) => advice::number(text, written.mark),
        _ if is_date_type(kind) && notation::digits(text) && text.len() == 5 => {
            Some("it looks like a spreadsheet's day number; format the column as dates and save it")
        }
        _ if is_date_type(kind) && value.as_text() == Some(text) => advice::date(text),
        _ => None,
    };
    Err(match advice.map(str::to_owned).or_else(|| advice::not_a_value(text, line)) {
        Some(advice) => format!("{} does not fit {to}: {advice}", excerpt(text)),
        None if value.as_text() == Some(text) => error.message,
        None => format!("{} reads as {value}, and {}", excerpt(text), error.message),
    })
}

/// Respells a number in the way that `kind` parses. Returns `None` to use the field as it is.
fn number(field: Field, kind: T, mark: Option<DecimalMark>) -> Result<Option<String>, String> {
    let text = field.text;
    let fractional = matches!(kind, T::Decimal | T::Float64);
    let takes_point = fractional && mark != Some(DecimalMark::Comma);
    if notation::digits(text) || (takes_point && notation::is_plain_number(text)) {
        return Ok(None);
    }
    // A JSON number always has a decimal point, whatever the notation of the strings beside it.
    let plain = match mark.filter(|_| field.syntax != Syntax::Literal) {
        None if text.contains(['.', ',']) => None,
        None => notation::number(text, DecimalMark::Point),
        Some(mark) => match notation::number(text, mark) {
            None if Decimal::parse(text).is_some() => {
                return Err(format!("{} has a point, but --decimal-mark is comma", excerpt(text)));
            }
            plain => plain,
        },
    };
    if fractional {
        return Ok(plain);
    }
    // 12.0 is 12, but 12.000 may be twelve thousand.
    let in_doubt = plain.is_none()
        && field.syntax != Syntax::Literal
        && text.contains('.')
        && advice::number(text, mark).is_some();
    Ok(whole(plain.as_deref().unwrap_or(text)).filter(|_| !in_doubt).or(plain))
}

/// Rewrites a number such as 12.0 or 1.2e3 as plain digits, if it is whole and has at most 20
/// digits.
fn whole(text: &str) -> Option<String> {
    let decimal = Decimal::parse(text)?;
    let (digits, before_point) = decimal.significant();
    let width = usize::try_from(before_point).ok().filter(|w| (digits.len()..=20).contains(w))?;
    let sign = if decimal.negative { "-" } else { "" };
    Some(format!("{sign}{digits:0<width$}", width = width.max(1)))
}
