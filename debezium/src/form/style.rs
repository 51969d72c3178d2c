//! The choices that decide a column's form, and the ways in which a form can fall short.

use std::fmt;

use sillage_proto::v1::{DecimalMode, TimeMode};

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub decimals: DecimalMode,
    pub times: TimeMode,
    pub unfit: Unfit,
    /// Whether a reader goes by a schema, which no value may then depart from.
    pub has_schema: bool,
}

/// What becomes of a value that its form cannot hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unfit {
    /// It stays text.
    Text,
    /// It becomes what Debezium's readers expect, such as null for a zero date. Any other stays text, or is null
    /// under a schema.
    AsDebezium,
}

/// How a converted value falls short of the stored value, or of Debezium's form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loss {
    /// It is not in Debezium's form, which cannot hold it. [`Unfit`] says what it is instead.
    Form,
    /// A time lost the digits that are finer than its unit.
    Digits,
    /// An interval's months were converted to a fixed number of days.
    Months,
    /// A time was converted to UTC, which drops its offset.
    Offset,
    /// A bit string of varying length lost its leading zeros.
    LeadingZeros,
    /// An array lost its explicit bounds.
    Bounds,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Loss::Form => {
                return f.write_str("a value that Debezium's form cannot hold is given as text");
            }
            Loss::Digits => "drops the last digits",
            Loss::Months => "counts a month as 30.4375 days",
            Loss::Offset => "keeps only the time in UTC",
            Loss::LeadingZeros => "drops leading zeros",
            Loss::Bounds => "drops an array's bounds",
        };
        write!(f, "Debezium's form {what}; --format json has the exact values")
    }
}

pub type Report<'a> = &'a mut dyn FnMut(Loss);
