//! Evaluates the moment of `FOR SYSTEM_TIME AS OF`. That happens while the statement is bound, as the moment
//! decides which columns its table has.

use sillage_proto::{Lsn, excerpt, types::parse_timestamp_tz, v1::TypeKind as T};

use super::{coerce::convert, context::Context, types::constant};
use crate::{
    Datum, Executor, Result, When,
    error::{bad_value, misuse},
    plan::Expression,
    value::{Casting, cast},
};

const FORMS: &str =
    "give an LSN such as 0x000000000000002A0000, or a time such as '2026-01-05 14:05:00+01'";

/// `value` reads no row. Bytes are an LSN, as is text that starts like one.
pub fn evaluate(cx: &mut Context, mut value: Expression) -> Result<When> {
    match value.kind() {
        T::Unspecified => value = convert(cx, value, T::Text.into(), Casting::Explicit)?,
        T::Text | T::Bytes | T::Date | T::Timestamp | T::TimestampTz => {}
        _ => return Err(misuse("42804", format!("a moment is {}; {FORMS}", value.of)).into()),
    }
    let mut moment = Executor::new(cx.host).value(&value, &[])?;
    if moment
        .as_text()
        .is_some_and(|text| ["0x", "0X", "\\x"].iter().any(|start| text.starts_with(start)))
    {
        moment =
            cast(moment.to_string().to_lowercase().into(), T::Bytes.into(), Casting::Explicit)?;
    }
    let wrong = |moment: &Datum| {
        bad_value("22023", format!("{} is no moment; {FORMS}", excerpt(&moment.to_string())))
    };
    match &moment {
        Datum::Null if cx.parameters.is_some() => return Ok(When::Undecided),
        Datum::Bytes(bytes) => {
            return Ok(When::Lsn(Lsn::from_bytes(
                (**bytes).try_into().map_err(|_| wrong(&moment))?,
            )));
        }
        Datum::Text(text) if parse_timestamp_tz(text).is_ok() => {}
        _ => cx.zone.check_conversion(&constant(moment.clone(), value.kind()), T::TimestampTz)?,
    }
    let nanos = cast(moment.clone(), T::TimestampTz.into(), Casting::Lenient)?.nanos();
    Ok(When::Time(nanos.ok_or_else(|| wrong(&moment))?.div_euclid(1000) as i64))
}
