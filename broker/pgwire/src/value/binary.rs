//! PostgreSQL's binary format. Numbers are big-endian, and dates and times count days or
//! microseconds from the start of 2000. A `timestamptz` carries no offset, so it is read as UTC.

use bytes::{BufMut, BytesMut};
use pgwire::api::Type;
use sillage_frontend::postgres;
use sillage_proto::{
    Result,
    types::{Moment, Variant, array, real_from_stored},
    v1::{ColumnType, TypeKind, Value, value::Kind},
};
use uuid::Uuid;

use super::{invalid, malformed, moment, numeric, utf8};
use crate::{
    error::coded,
    types::{Format, kind_of, of_column},
};

const JSONB_VERSION: u8 = 1;

pub fn read(bytes: &[u8], of: &Type) -> Result<Value> {
    let kind = kind_of(of);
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
        Type::DATE => match i32::from_be_bytes(exactly(bytes, of)?) {
            day @ (i32::MIN | i32::MAX) => stored(Some(Moment::infinite(kind, day < 0)))?,
            day => stored(Moment::from_nanos(kind, Moment { kind, day, nanos: 0 }.total_nanos()))?,
        },
        Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            match i64::from_be_bytes(exactly(bytes, of)?) {
                end @ (i64::MIN | i64::MAX) if kind != TypeKind::Time => {
                    stored(Some(Moment::infinite(kind, end < 0)))?
                }
                micros => stored(Moment::from_nanos(kind, i128::from(micros) * 1000))?,
            }
        }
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

fn stored(moment: Option<Moment>) -> Result<Value> {
    let text = moment.and_then(|moment| match moment.is_ordinary() {
        true => moment.ours(),
        false => Some(moment.to_string()).filter(|text| Moment::parse(moment.kind, text).is_some()),
    });
    let beyond =
        || coded("22008", "the date or time is out of range; send one that PostgreSQL has");
    text.map(Value::from).ok_or_else(beyond)
}

/// Appends a value. An integer must already be known to fit the column's kind.
pub fn write(value: &Kind, of: ColumnType, out: &mut BytesMut) -> Result<()> {
    match (value, of.kind()) {
        (Kind::BoolValue(value), _) => out.put_u8(u8::from(*value)),
        (Kind::IntegerValue(value), TypeKind::Int16) => out.put_i16(*value as i16),
        (Kind::IntegerValue(value), TypeKind::Int32) => out.put_i32(*value as i32),
        (Kind::IntegerValue(value), _) => out.put_i64(*value),
        (Kind::DoubleValue(value), _) if of.variant == Variant::Real => {
            out.put_f32(real_from_stored(*value))
        }
        (Kind::DoubleValue(value), _) => out.put_f64(*value),
        (Kind::BytesValue(bytes), _) => out.put_slice(bytes),
        (Kind::TextValue(text), _) => write_text(text, of, out)?,
    }
    Ok(())
}

fn write_text(text: &str, of: ColumnType, out: &mut BytesMut) -> Result<()> {
    match of.kind() {
        _ if let Some(element) = postgres::element(of) => write_array(text, element, out)?,
        TypeKind::Date => out.put_i32(moment(text, TypeKind::Date)?.day),
        kind @ (TypeKind::Time | TypeKind::Timestamp | TypeKind::TimestampTz) => {
            // The infinities are the least and the greatest number.
            let micros = moment(text, kind)?.total_nanos() / 1000;
            out.put_i64(micros.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
            out.put_slice(if of.variant == Variant::Zoned { &[0; 4] } else { &[] });
        }
        TypeKind::Decimal => numeric::write(text, out)?,
        TypeKind::Uuid => {
            out.put_slice(Uuid::try_parse(text).map_err(|e| invalid(e.to_string()))?.as_bytes())
        }
        _ => {
            out.extend((of.variant == Variant::Jsonb).then_some(JSONB_VERSION));
            out.put_slice(text.as_bytes());
        }
    }
    Ok(())
}

/// An array is its count of dimensions, whether it has a NULL, its elements' type, the length and first
/// subscript of each dimension, and then the elements.
fn write_array(text: &str, of: ColumnType, out: &mut BytesMut) -> Result<()> {
    let elements =
        array::split(text).ok_or_else(|| invalid("the value is no array; select it as text"))?;
    let (sent_as, has_any) = (of_column(of), !elements.is_empty());
    let head =
        [has_any.into(), elements.contains(&None).into(), sent_as.oid(), elements.len() as u32, 1];
    head[..if has_any { 5 } else { 3 }].iter().for_each(|&word| out.put_u32(word));
    for element in elements {
        let value =
            element.map(|text| super::read(text.as_bytes(), &sent_as, Format::Text)).transpose()?;
        super::write(value.unwrap_or_default(), of, Format::Binary, out)?;
    }
    Ok(())
}
