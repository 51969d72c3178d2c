//! The built-in scalar functions. Each is a signature and a body. The binder casts the arguments to
//! the signature, so a body sees only values of the kinds that it declares. A NULL argument gives
//! NULL without a call of the body, unless the function is variadic.
//!
//! # Adding a function
//!
//! Add one arm to `find` in `text`, `numbers`, `time` or another file here, and list the function in `docs/sql.md`:
//!
//! ```text
//! "upper" => builtin(&[TEXT], TEXT, |c| Ok(recased(c.text(0), char::to_uppercase).into())),
//! ```
//!
//! The parser, the binder and the executor need no change. The methods of [`Builtin`] mark a
//! function as variadic, volatile and so on. A body whose result can outgrow its arguments must
//! bound its size, as `check_size` in `text` does.
//!
//! A few kinds of function are also named elsewhere. One that reads the local time, or passes a
//! `timestamptz` through, is listed in `bind::zone`. A random one, or one that takes both bytes and
//! numbers, is listed in `syntax::postgres`. Aggregates are in `bind::aggregates`, and forms that
//! evaluate their arguments lazily, as COALESCE does, in `bind::calls`.

mod arrays;
mod json;
mod numbers;
mod pattern;
mod power;
mod text;
mod time;

use sillage_proto::{Result, v1::TypeKind};

use crate::{
    Datum, Host,
    value::{Casting, cast},
};

/// The type of a parameter or a result in a signature. Most shapes are polymorphic.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Is(TypeKind),
    /// Any number. As a result, the kind of the first such argument.
    Number,
    /// Any number. All such arguments are cast to decimal if none is a float and either one is a
    /// decimal or a number of places follows. Otherwise they are cast to float. As a result, that
    /// same kind.
    Fractional,
    /// Any date or time. As a result, the kind of the first such argument.
    Dated,
    /// Text or bytes. As a result, the kind of the first such argument.
    Sequence,
    /// Any type. All such arguments are cast to their common type, which is also the result's.
    Common,
    /// Anything, cast to text.
    Printed,
    /// Any type, as it is sent to a client: a `char(n)` keeps its padding, and a boolean stays one.
    Output,
    /// Text, where a `char(n)` keeps its padding. Also bytes, if `or_bytes`.
    Padded {
        or_bytes: bool,
    },
    /// Any array, as it is.
    Array,
    /// The name of a part of a date, with or without quotes.
    Part,
}

pub const BOOL: Shape = Shape::Is(TypeKind::Bool);
pub const INT: Shape = Shape::Is(TypeKind::Int32);
pub const BIGINT: Shape = Shape::Is(TypeKind::Int64);
pub const FLOAT: Shape = Shape::Is(TypeKind::Float64);
pub const TEXT: Shape = Shape::Is(TypeKind::Text);

/// A function's signature and body.
#[derive(Clone, Copy)]
pub struct Builtin {
    pub parameters: &'static [Shape],
    /// The fewest and the most arguments. The last parameter stands for all later arguments.
    pub count: (usize, usize),
    pub result: Shape,
    /// Whether the body is called even if an argument is NULL.
    pub takes_nulls: bool,
    /// Whether two calls with equal arguments can give different results.
    pub is_volatile: bool,
    /// Whether the body matches text against text, which a nondeterministic collation rules out.
    pub compares_text: bool,
    pub body: fn(Call<'_>) -> Result<Datum>,
}

/// One call of a function, as its body sees it.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub values: &'a [Datum],
    /// The kind of the result.
    pub kind: TypeKind,
    pub host: &'a dyn Host,
}

impl<'a> Call<'a> {
    /// Argument `n` as text. Empty if it is absent or not text.
    fn text(self, n: usize) -> &'a str {
        self.values.get(n).and_then(Datum::as_text).unwrap_or_default()
    }

    /// Casts `value` to the kind of the result.
    fn result(self, value: Datum) -> Result<Datum> {
        cast(value, self.kind.into(), Casting::Explicit)
    }

    fn int(self, n: usize) -> Option<i64> {
        self.values.get(n).and_then(Datum::as_int)
    }
}

/// A function that takes exactly `parameters`.
fn builtin(
    parameters: &'static [Shape],
    result: Shape,
    body: fn(Call<'_>) -> Result<Datum>,
) -> Builtin {
    let count = (parameters.len(), parameters.len());
    let (takes_nulls, is_volatile, compares_text) = Default::default();
    Builtin { parameters, count, result, takes_nulls, is_volatile, compares_text, body }
}

impl Builtin {
    fn last_optional(self) -> Builtin {
        Builtin { count: (self.count.0 - 1, self.count.1), ..self }
    }

    fn taking_nulls(self) -> Builtin {
        Builtin { takes_nulls: true, ..self }
    }

    /// Lets the last parameter repeat, and passes NULLs to the body.
    fn variadic(self) -> Builtin {
        Builtin { count: (self.count.0, usize::MAX), takes_nulls: true, ..self }
    }

    fn comparing_text(self) -> Builtin {
        Builtin { compares_text: true, ..self }
    }

    fn volatile(self) -> Builtin {
        Builtin { is_volatile: true, ..self }
    }

    /// Looks a function up by its lower-case name. A name with a space implements an operator or a
    /// cast, and cannot be called from SQL.
    pub fn find(name: &str) -> Option<Builtin> {
        use Shape::Common;
        fn known<'a>(call: Call<'a>) -> impl Iterator<Item = &'a Datum> {
            call.values.iter().filter(|value| !value.is_null())
        }
        Some(match name {
            "greatest" => builtin(&[Common], Common, |c| {
                Ok(known(c).reduce(|most, next| next.max(most)).cloned().into())
            })
            .variadic(),
            "least" => {
                builtin(&[Common], Common, |c| Ok(known(c).min().cloned().into())).variadic()
            }
            "newid" | "gen_random_uuid" => builtin(&[], Shape::Is(TypeKind::Uuid), |c| {
                let uuid = uuid::Builder::from_random_bytes(c.host.random().to_le_bytes());
                Ok(uuid.into_uuid().to_string().into())
            })
            .volatile(),
            _ => {
                return [
                    text::find,
                    numbers::find,
                    time::find,
                    arrays::find,
                    json::find,
                    pattern::find,
                ]
                .iter()
                .find_map(|find| find(name));
            }
        })
    }
}
