//! The binary format. Numbers are big-endian, and dates and times count days or microseconds from
//! the start of 2000. An instant has no offset here, so it is read as UTC.

use bytes::{BufMut, BytesMut};
use jiff::{
    SignedDuration,
    civil::{self, DateTime, Time},
};
use pgwire::api::Type;
use sillage_proto::{
    Error, Result, excerpt,
    types::{parse_date, parse_time, parse_timestamp, parse_timestamp_tz},
    v1::{TypeKind, Value, value::Kind},
};
use uuid::Uuid;

use super::{invalid, numeric, utf8};
use crate::reply::coded;

const EPOCH: DateTime = civil::datetime(2000, 1, 1, 0, 0, 0, 0);
const DAY_SECONDS: i64 = 24 * 3600;
const DAY_MICROS: i64 = DAY_SECONDS * 1_000_000;
const JSONB_VERSION: u8 = 1;

pub fn read(bytes: &[u8], of: &Type) -> Result<Value> {
    let micros = || exactly(bytes, of).map(i64::from_be_bytes);
    let moment = || after_epoch(SignedDuration::from_micros(micros()?));
    Ok(match *of {
        Type::BOOL => (exactly(bytes, of)? != [0]).into(),
        Type::INT2 => i32::from(i16::from_be_bytes(exactly(bytes, of)?)).into(),
        Type::INT4 => i32::from_be_bytes(exactly(bytes, of)?).into(),
        Type::OID => u32::from_be_bytes(exactly(bytes, of)?).into(),
        Type::INT8 => i64::from_be_bytes(exactly(bytes, of)?).into(),
        Type::FLOAT4 => f64::from(f32::from_be_bytes(exactly(bytes, of)?)).into(),
        Type::FLOAT8 => f64::from_be_bytes(exactly(bytes, of)?).into(),
        Type::NUMERIC => numeric::read(bytes)?.into(),
        Type::BYTEA => bytes.into(),
        Type::DATE => {
            let days = i64::from(i32::from_be_bytes(exactly(bytes, of)?));
            after_epoch(SignedDuration::from_secs(days * DAY_SECONDS))?.date().to_string().into()
        }
        Type::TIME if (0..DAY_MICROS).contains(&micros()?) => moment()?.time().to_string().into(),
        Type::TIME => return Err(coded("22008", "a time must be from 00:00 to before 24:00")),
        Type::TIMESTAMP => moment()?.to_string().into(),
        Type::TIMESTAMPTZ => format!("{}Z", moment()?).into(),
        Type::UUID => Uuid::from_bytes(exactly(bytes, of)?).to_string().into(),
        Type::JSONB => match bytes {
            [JSONB_VERSION, json @ ..] => utf8(json)?.into(),
            _ => return Err(malformed(of)),
        },
        _ => utf8(bytes)?.into(),
    })
}

fn exactly<const N: usize>(bytes: &[u8], of: &Type) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| malformed(of))
}

pub fn malformed(of: &Type) -> Error {
    coded("22P03", format!("the bytes are not a binary {}; send that type", of.name()))
}

fn after_epoch(time: SignedDuration) -> Result<DateTime> {
    EPOCH.checked_add(time).map_err(|_| coded("22008", "a year must be from -9999 to 9999"))
}

/// Integers must have been checked against their kind.
pub fn write(value: &Kind, kind: TypeKind, out: &mut BytesMut) -> Result<()> {
    match (value, kind) {
        (Kind::BoolValue(value), _) => out.put_u8(u8::from(*value)),
        (Kind::IntegerValue(value), TypeKind::Int16) => out.put_i16(*value as i16),
        (Kind::IntegerValue(value), TypeKind::Int32) => out.put_i32(*value as i32),
        (Kind::IntegerValue(value), _) => out.put_i64(*value),
        (Kind::DoubleValue(value), _) => out.put_f64(*value),
        (Kind::BytesValue(bytes), _) => out.put_slice(bytes),
        (Kind::TextValue(text), _) => write_text(text, kind, out)?,
    }
    Ok(())
}

fn write_text(text: &str, kind: TypeKind, out: &mut BytesMut) -> Result<()> {
    let time = match kind {
        TypeKind::Time => parse_time(text).map_err(invalid)?.duration_since(Time::midnight()),
        TypeKind::Timestamp => parse_timestamp(text).map_err(invalid)?.duration_since(EPOCH),
        TypeKind::TimestampTz => {
            let (local, offset) = parse_timestamp_tz(text).map_err(invalid)?;
            local.duration_since(EPOCH) - SignedDuration::from_secs(offset.seconds().into())
        }
        TypeKind::Date => {
            let time = parse_date(text).map_err(invalid)?.duration_since(EPOCH.date());
            out.put_i32((time.as_secs() / DAY_SECONDS) as i32);
            return Ok(());
        }
        TypeKind::Decimal => return numeric::write(text, out),
        TypeKind::Uuid => {
            out.put_slice(Uuid::try_parse(text).map_err(|e| invalid(e.to_string()))?.as_bytes());
            return Ok(());
        }
        _ => {
            out.put_slice(text.as_bytes());
            return Ok(());
        }
    };
    if time.subsec_nanos() % 1000 != 0 {
        let text = excerpt(text);
        let message = format!("{text} is finer than binary results can hold; cast it to text");
        return Err(coded("22008", message));
    }
    out.put_i64(time.as_micros() as i64);
    Ok(())
}
