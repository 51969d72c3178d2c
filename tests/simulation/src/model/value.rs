//! Values and rows as the model keeps them. Two values are equal only if they are the same bit for
//! bit.

use std::rc::Rc;

use sillage_proto::{v1, v1::value::Kind};

/// The derived order matches the order of keys, for the types that the workload puts in keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    FloatBits(u64),
    Text(Rc<str>),
    Bytes(Rc<[u8]>),
}

pub type Row = Rc<[Value]>;

/// A column, as a reader of changes knows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub id: u32,
    pub name: String,
    /// The value that existing rows got when the column was added.
    pub fill: Value,
}

/// Converts a row that has the columns `from` into one that has the columns `to`.
pub fn reshape(row: &[Value], from: &[Field], to: &[Field]) -> Row {
    let place = |field: &Field| from.iter().position(|old| old.id == field.id);
    to.iter().map(|field| place(field).map_or(&field.fill, |at| &row[at]).clone()).collect()
}

impl From<&v1::Value> for Value {
    fn from(value: &v1::Value) -> Value {
        match &value.kind {
            None => Value::Null,
            Some(Kind::BoolValue(value)) => Value::Bool(*value),
            Some(Kind::IntegerValue(value)) => Value::Integer(*value),
            Some(Kind::DoubleValue(value)) => Value::FloatBits(value.to_bits()),
            Some(Kind::TextValue(value)) => Value::Text(value.as_str().into()),
            Some(Kind::BytesValue(value)) => Value::Bytes(value[..].into()),
        }
    }
}

impl From<&Value> for v1::Value {
    fn from(value: &Value) -> v1::Value {
        match value {
            Value::Null => v1::Value::NULL,
            Value::Bool(value) => (*value).into(),
            Value::Integer(value) => (*value).into(),
            Value::FloatBits(bits) => f64::from_bits(*bits).into(),
            Value::Text(value) => (**value).into(),
            Value::Bytes(value) => (**value).into(),
        }
    }
}

pub fn row_of(row: &v1::Row) -> Row {
    row.values.iter().map(Value::from).collect()
}

pub fn to_wire(row: &[Value]) -> v1::Row {
    row.iter().map(v1::Value::from).collect()
}

pub fn pick<T: Clone>(row: &[T], places: &[usize]) -> Rc<[T]> {
    places.iter().map(|&place| row[place].clone()).collect()
}
