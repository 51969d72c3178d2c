//! The form of each scalar type: which type has it, its schema, and how a value gets there.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value as Json, json};
use sillage_proto::v1::{ColumnType, TimeMode, TypeKind, Value, value::Kind};

use super::{
    decimal::Decimal,
    literal::{self, TypeName},
    style::{Loss, Report, Style, Unfit},
    temporal::{self, MICROSECONDS, Unit},
};
use crate::schema::{self, of_type, plain};

#[derive(Clone, Copy, Debug)]
pub enum Element {
    /// With the name of its logical type, if it has one.
    Text(&'static str),
    Bool,
    /// With its type in a schema.
    Integer(&'static str),
    Float(&'static str),
    Year,
    Decimal(Decimal),
    Money(Decimal),
    Bytes,
    Bit,
    Bits {
        length: Option<u32>,
        is_varying: bool,
    },
    /// Stored as a number. With its length.
    MysqlBits(u32),
    Date(Unit),
    Time(Unit),
    TimeTz,
    Timestamp(Unit),
    /// With its precision, in fractional digits of a second.
    TimestampTz(u32),
    Interval,
    Point,
    Hstore,
    Geometry,
    Vector,
}

const ENUM: &str = "io.debezium.data.Enum";
const JSON: &str = "io.debezium.data.Json";
/// The start of a point in well-known binary: the byte order (little-endian), and the type.
const POINT_HEADER: [u8; 5] = [1, 1, 0, 0, 0];

impl Element {
    /// By Sillage's own type.
    fn of_kind(of: ColumnType, precision: u32, style: Style) -> Element {
        let unit = Unit::of(style.times, precision);
        match of.kind() {
            TypeKind::Bool => Element::Bool,
            TypeKind::Int16 => Element::Integer("int16"),
            TypeKind::Int32 => Element::Integer("int32"),
            TypeKind::Int64 => Element::Integer("int64"),
            TypeKind::Float64 => Element::Float("double"),
            TypeKind::Decimal => {
                let scale = of.scale.or(of.precision.map(|_| 0));
                Element::Decimal(Decimal { mode: style.decimals, precision: of.precision, scale })
            }
            TypeKind::Bytes => Element::Bytes,
            TypeKind::Date => Element::Date(unit),
            TypeKind::Time if style.times == TimeMode::AdaptiveTimeMicroseconds => {
                Element::Time(Unit::Micros)
            }
            TypeKind::Time => Element::Time(unit),
            TypeKind::Timestamp => Element::Timestamp(unit),
            TypeKind::TimestampTz => Element::TimestampTz(precision),
            TypeKind::Uuid => Element::Text("io.debezium.data.Uuid"),
            TypeKind::Json => Element::Text(JSON),
            TypeKind::Text | TypeKind::Unspecified => Element::Text(""),
        }
    }

    /// For a type of PostgreSQL or of our SQL. That of an array is stored as text, so only its name tells.
    pub fn of_postgres(name: &TypeName, is_enum: bool, of: ColumnType, style: Style) -> Element {
        let precision = name.size.map_or(MICROSECONDS, |size| size.min(MICROSECONDS));
        let kind = |kind: TypeKind| Element::of_kind(kind.into(), precision, style);
        match name.base.as_str() {
            "boolean" => Element::Bool,
            "smallint" => kind(TypeKind::Int16),
            "integer" => kind(TypeKind::Int32),
            "bigint" | "oid" => kind(TypeKind::Int64),
            "real" => Element::Float("float"),
            "double precision" => kind(TypeKind::Float64),
            "numeric" => {
                let scale = name.size.map(|_| name.scale.unwrap_or(0));
                Element::Decimal(Decimal { mode: style.decimals, precision: name.size, scale })
            }
            "money" => {
                Element::Money(Decimal { mode: style.decimals, precision: None, scale: Some(2) })
            }
            "bytea" => Element::Bytes,
            "bit" | "bit varying" if name.size == Some(1) => Element::Bit,
            "bit" => Element::Bits { length: name.size, is_varying: false },
            // In quotes, it has no length.
            "bit varying" | "\"bit\"" => Element::Bits { length: name.size, is_varying: true },
            "date" => kind(TypeKind::Date),
            "time without time zone" => kind(TypeKind::Time),
            "time with time zone" | "timetz" => Element::TimeTz,
            "timestamp without time zone" => kind(TypeKind::Timestamp),
            "timestamp with time zone" => kind(TypeKind::TimestampTz),
            "point" => Element::Point,
            "uuid" => kind(TypeKind::Uuid),
            "json" | "jsonb" => Element::Text(JSON),
            "xml" => Element::Text("io.debezium.data.Xml"),
            "tsvector" => Element::Text("io.debezium.data.Tsvector"),
            // Its fields can follow, as in "interval day to second".
            base if base.split(' ').next() == Some("interval") => Element::Interval,
            _ if is_enum => Element::Text(ENUM),
            _ if name.is_extension("hstore") => Element::Hstore,
            _ if name.is_extension("ltree") => Element::Text("io.debezium.data.Ltree"),
            _ => Element::of_kind(of, precision, style),
        }
    }

    pub fn of_mysql(name: &TypeName, of: ColumnType, style: Style) -> Element {
        match (name.base.as_str(), name.size) {
            ("bigint unsigned", _) => Element::Integer("int64"),
            ("year" | "year unsigned", _) => Element::Year,
            ("float" | "float unsigned", _) => Element::Float("float"),
            ("bit" | "bit unsigned", Some(length @ 2..)) => Element::MysqlBits(length),
            ("enum", _) => Element::Text(ENUM),
            ("set", _) => Element::Text("io.debezium.data.EnumSet"),
            ("geometry", _) => Element::Geometry,
            ("point", _) => Element::Point,
            ("vector", _) => Element::Vector,
            (_, size) => Element::of_kind(of, size.unwrap_or(0), style),
        }
    }

    pub fn schema(self) -> Json {
        let shape = |name: &str, doc: &str, fields: Vec<Json>| {
            let name = format!("io.debezium.data.geometry.{name}");
            json!({"type": "struct", "fields": fields, "optional": true, "name": name, "version": 1, "doc": doc})
        };
        let bits = |length: u32| {
            schema::with(
                of_type("bytes", "io.debezium.data.Bits"),
                "parameters",
                json!({"length": length.to_string()}),
            )
        };
        match self {
            Element::Text(name) => of_type("string", name),
            Element::Bool | Element::Bit => of_type("boolean", ""),
            Element::Integer(of) | Element::Float(of) => of_type(of, ""),
            Element::Year => of_type("int32", "io.debezium.time.Year"),
            Element::Decimal(own) | Element::Money(own) => own.schema(),
            Element::Bytes => of_type("bytes", ""),
            Element::Bits { length, .. } => bits(length.unwrap_or(i32::MAX as u32)),
            Element::MysqlBits(length) => bits(length),
            Element::Date(unit) => unit.schema("Date"),
            Element::Time(unit) => unit.schema("Time"),
            Element::Timestamp(unit) => unit.schema("Timestamp"),
            Element::TimeTz => of_type("string", "io.debezium.time.ZonedTime"),
            Element::TimestampTz(_) => of_type("string", "io.debezium.time.ZonedTimestamp"),
            Element::Interval => of_type("int64", "io.debezium.time.MicroDuration"),
            Element::Hstore => of_type("string", JSON),
            Element::Point => {
                let fields = [
                    ("x", "double", false),
                    ("y", "double", false),
                    ("wkb", "bytes", true),
                    ("srid", "int32", true),
                ];
                shape(
                    "Point",
                    "Geometry (POINT)",
                    fields.map(|(name, of, is_optional)| plain(name, of, is_optional)).into(),
                )
            }
            Element::Geometry => shape(
                "Geometry",
                "Geometry",
                vec![plain("wkb", "bytes", false), plain("srid", "int32", true)],
            ),
            Element::Vector => json!({
                "type": "array", "items": {"type": "float", "optional": false}, "optional": true,
                "name": "io.debezium.data.FloatVector", "version": 1,
            }),
        }
    }

    /// Reads a value that is stored as bytes.
    pub fn of_bytes(self, bytes: &[u8]) -> Option<Json> {
        match self {
            Element::Bytes => Some(base64(bytes)),
            Element::Geometry | Element::Point => {
                let (srid, wkb) = bytes.split_first_chunk()?;
                let srid = Some(i32::from_le_bytes(*srid)).filter(|srid| *srid != 0);
                let (wkb, point) = (base64(wkb), wkb.get(POINT_HEADER.len()..)?.as_chunks().0);
                Some(match (self, point) {
                    (Element::Point, &[x, y]) => {
                        let [x, y] = [x, y].map(|own| float(f64::from_le_bytes(own)));
                        json!({"x": x, "y": y, "wkb": wkb, "srid": srid})
                    }
                    _ => json!({"wkb": wkb, "srid": srid}),
                })
            }
            // The shortest text of each float, and not that of its double.
            Element::Vector => {
                let each =
                    |bits: &[u8; 4]| f32::from_le_bytes(*bits).to_string().parse().ok().map(float);
                bytes.as_chunks().0.iter().map(each).collect()
            }
            _ => None,
        }
    }

    /// Parses Sillage's stored text, or an array element as PostgreSQL prints it. Returns `None` if
    /// this form cannot hold the value.
    pub fn read(self, text: &str, unfit: Unfit, report: Report) -> Option<Json> {
        Some(match self {
            Element::Text(_) => json!(text),
            Element::Geometry | Element::Vector => return None,
            Element::Bool => json!(either(text, "f", "t")?),
            Element::Integer(_) | Element::Year => match text.parse::<i64>() {
                Ok(number) => json!(number),
                Err(_) => json!(text.parse::<u64>().ok()?),
            },
            Element::Float(_) => float(text.parse().ok()?),
            Element::Decimal(own) => own.read(text)?,
            Element::Money(own) => own.read(&text.replace(['$', ','], ""))?,
            Element::Bytes => {
                let mut bytes = Value::from(format!("0x{}", text.strip_prefix("\\x")?));
                ColumnType::from(TypeKind::Bytes).admit(&mut bytes).ok()?;
                let Some(Kind::BytesValue(bytes)) = bytes.kind else { return None };
                base64(&bytes)
            }
            Element::Bit => json!(either(text, "0", "1")?),
            Element::Bits { is_varying, .. } => {
                let digits = text.trim_start_matches('0');
                if is_varying && digits != text {
                    report(Loss::LeadingZeros);
                }
                let byte = |bits| u8::from_str_radix(str::from_utf8(bits).ok()?, 2).ok();
                base64(&digits.as_bytes().rchunks(8).map(byte).collect::<Option<Vec<u8>>>()?)
            }
            Element::MysqlBits(length) => {
                base64(text.parse::<u64>().ok()?.to_le_bytes().get(..length.div_ceil(8) as usize)?)
            }
            Element::Date(unit) => temporal::date(text, unit)?,
            Element::Time(unit) => temporal::time(text, unit, unfit, report)?,
            Element::TimeTz => json!(temporal::time_tz(text, report)?),
            Element::Timestamp(unit) => temporal::timestamp(text, unit, unfit, report)?,
            Element::TimestampTz(precision) => {
                Json::String(temporal::timestamp_tz(text, precision, report)?)
            }
            Element::Interval => json!(temporal::interval(text, report)?),
            Element::Point => point(text)?,
            Element::Hstore => json!(literal::hstore(text)?.to_string()),
        })
    }
}

fn either(text: &str, no: &str, yes: &str) -> Option<bool> {
    (text == no || text == yes).then_some(text == yes)
}

pub fn float(value: f64) -> Json {
    match value {
        f64::INFINITY => json!("Infinity"),
        f64::NEG_INFINITY => json!("-Infinity"),
        _ if value.is_nan() => json!("NaN"),
        _ => json!(value),
    }
}

fn base64(bytes: &[u8]) -> Json {
    Json::String(BASE64_STANDARD.encode(bytes))
}

fn point(text: &str) -> Option<Json> {
    let (x, y) = text.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    let (x, y): (f64, f64) = (x.parse().ok()?, y.parse().ok()?);
    let wkb = [&POINT_HEADER[..], &x.to_le_bytes(), &y.to_le_bytes()].concat();
    Some(json!({"x": float(x), "y": float(y), "wkb": base64(&wkb), "srid": null}))
}
