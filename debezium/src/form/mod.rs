//! Converts values to the JSON that Debezium's connectors for PostgreSQL and MySQL emit.
//!
//! Each column has one [`Form`], and the elements of an array have the form of their own type. Where Debezium has
//! no form for a type, its values stay text. Debezium's bugs are not copied. What a form drops by design, or cannot
//! hold, is reported as a [`Loss`].

mod decimal;
mod element;
mod literal;
mod style;
mod temporal;

use std::borrow::Cow;

use serde_json::{Value as Json, json};
use sillage_proto::{
    Borrowed,
    v1::{Column, DecimalMode, Value},
};

pub use self::style::{Loss, Style, Unfit};
use self::{
    element::{Element, float},
    style::Report,
};
use crate::{put, put_text};

/// How Debezium represents the values of a column.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    element: Element,
    /// The separator of the elements if the column is an array, and otherwise `None`.
    delimiter: Option<char>,
    style: Style,
    pub is_required: bool,
}

pub fn text_of(value: Borrowed<'_>) -> Cow<'_, str> {
    match value {
        Borrowed::Text(text) => text.into(),
        Borrowed::Bool(own) => own.to_string().into(),
        Borrowed::Integer(own) => own.to_string().into(),
        Borrowed::Double(own) => Value::from(own).to_string().into(),
        Borrowed::Bytes(own) => Value::from(own.to_vec()).to_string().into(),
    }
}

impl Form {
    /// The form of a column. Its Sillage type decides, and its source type supplies what the
    /// Sillage type lacks, such as a precision or an array's element type.
    pub fn of(column: &Column, style: Style) -> Form {
        let (database, theirs) = column.source_type.split_once(':').unwrap_or_default();
        // A note on how its text compares can follow the name. A quoted name can hold a semicolon too.
        let noted = theirs.rsplit_once(';').filter(|(_, note)| !note.contains('"'));
        let (theirs, note) = noted.unwrap_or((theirs, ""));
        let of_array = theirs.strip_suffix("[]");
        let name = literal::type_name(of_array.unwrap_or(theirs));
        let element = match database {
            "mysql" => Element::of_mysql(&name, column.column_type(), style),
            _ => Element::of_postgres(&name, note == "enum", column.column_type(), style),
        };
        let delimiter = match name.base.as_str() {
            "box" => ';',
            _ if name.is_extension("geometry") || name.is_extension("geography") => ':',
            _ => ',',
        };
        Form {
            element,
            delimiter: of_array.map(|_| delimiter),
            style,
            is_required: column.not_null,
        }
    }

    pub fn schema(&self) -> Json {
        match self.delimiter {
            None => self.element.schema(),
            Some(_) => json!({"type": "array", "items": self.element.schema(), "optional": true}),
        }
    }

    /// Appends a stored value in this form, and passes each loss to `report`.
    #[inline]
    pub fn write(&self, value: Option<Borrowed>, out: &mut Vec<u8>, report: Report) {
        let Some(value) = value else { return out.extend_from_slice(b"null") };
        if let Some(delimiter) = self.delimiter {
            return put(out, &self.array(&text_of(value), delimiter, report));
        }
        let converted = match (value, self.element) {
            (Borrowed::Text(text), Element::Text(_)) => return put_text(out, text),
            (Borrowed::Bool(value), Element::Bool | Element::Bit) => return put(out, &value),
            (Borrowed::Integer(value), Element::Integer(_)) => return put(out, &value),
            (Borrowed::Double(value), Element::Float(_)) => Some(float(value)),
            (Borrowed::Bytes(bytes), _) => self.element.of_bytes(bytes),
            (Borrowed::Text(text), Element::Decimal(own)) if own.write_precise(text, out) => return,
            _ => None,
        };
        // After a change of type, an old value is still of the old type.
        put(out, &converted.unwrap_or_else(|| self.scalar(&text_of(value), report)))
    }

    fn array(&self, text: &str, delimiter: char, report: Report) -> Json {
        let (has_bounds, elements) = literal::without_bounds(text);
        if has_bounds {
            report(Loss::Bounds);
        }
        let array = literal::array(elements, delimiter, &mut |text| self.scalar(text, report));
        // A schema has one dimension.
        let is_nested = |array: &Json| self.style.has_schema && array[0].is_array();
        array.filter(|array| !is_nested(array)).unwrap_or_else(|| self.unfit(text, report))
    }

    fn scalar(&self, text: &str, report: Report) -> Json {
        self.element
            .read(text, self.style.unfit, report)
            .unwrap_or_else(|| self.unfit(text, report))
    }

    fn unfit(&self, text: &str, report: Report) -> Json {
        report(Loss::Form);
        let is_zero_date =
            text.get(..10).is_some_and(|date| date.starts_with("0000-") || date.contains("-00"));
        match (self.style.unfit, self.element) {
            (Unfit::Text, _) => json!(text),
            (_, Element::Date(_) | Element::Timestamp(_) | Element::TimestampTz(_))
                if is_zero_date =>
            {
                let epoch = self.element.read("1970-01-01", Unfit::Text, &mut |_| {});
                epoch.filter(|_| self.is_required).unwrap_or_default()
            }
            (_, Element::Decimal(own)) if own.mode == DecimalMode::Precise => Json::Null,
            _ if self.style.has_schema => Json::Null,
            _ => json!(text),
        }
    }
}

#[cfg(test)]
mod tests;
