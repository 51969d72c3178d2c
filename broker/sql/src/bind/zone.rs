//! Refuses expressions whose result would depend on the session's time zone.
//!
//! Sillage evaluates all times in UTC. JDBC sends its machine's zone as it connects, and cannot be
//! told not to. Such a session is accepted, but is refused anything that would have a different
//! result in that zone. A `timestamptz` is the same instant in every zone, so it can be stored,
//! compared and returned. It cannot be converted to or from any other type.

use sillage_proto::v1::{Column, TypeKind as T};
use sqlparser::ast::{BinaryOperator as Op, Expr};

use crate::{
    Datum, Host, Result,
    error::instead,
    plan::{Action, Expression, Scalar},
    syntax::script_label,
    value::interval::Interval,
};

/// The host variable that holds the session's time zone. It is unset if the zone is UTC.
pub const ZONE: &str = "@@timezone";

/// The functions that return the local time.
const LOCAL_CLOCKS: [&str; 4] = ["current_date", "current_time", "localtime", "localtimestamp"];
/// The functions that only compare, count or pass on a `timestamptz`.
const KEEP_INSTANTS: [&str; 11] = [
    "coalesce",
    "count",
    "first_value",
    "greatest",
    "lag",
    "last_value",
    "lead",
    "least",
    "max",
    "min",
    "nullif",
];

/// Follows the binder through one statement. Every check passes in a session that uses UTC.
pub struct ZoneCheck {
    zone: Option<String>,
    /// A stack of the kinds of the expressions that are bound, but whose parent is not yet.
    operands: Vec<T>,
}

/// The kind of a value, or `None` if the value cannot make a result depend on the zone.
fn kind(value: &Expression) -> Option<T> {
    (value.scalar != Scalar::Constant(Datum::Null) || value.kind() == T::TimestampTz)
        .then(|| value.kind())
        // A parameter is checked once it has a value.
        .filter(|_| !matches!(value.scalar, Scalar::Parameter(_)))
}

/// Whether a value is a time plus hours, minutes or seconds, which are as long in every zone.
fn adds_clock_time(value: &Expression) -> bool {
    let Scalar::Apply(Action::Builtin(function, _), operands) = &value.scalar else { return false };
    let is_of_clock =
        |text: &Datum| Interval::parse(&text.to_string()).is_ok_and(Interval::is_of_clock);
    function.name == "interval +"
        && matches!(&operands[1], Scalar::Constant(text) if is_of_clock(text))
}

impl ZoneCheck {
    pub fn new(host: &dyn Host) -> ZoneCheck {
        let zone = host.variable(ZONE).map(|(name, _)| name.to_string());
        ZoneCheck { zone, operands: Vec::new() }
    }

    /// Whether the session has a zone other than UTC.
    pub fn is_set(&self) -> bool {
        self.zone.is_some()
    }

    /// Call before binding an expression, and pass the result to [`Self::check_expression`].
    pub fn mark(&self) -> usize {
        self.operands.len()
    }

    /// Leaves out of the next check the expressions since `mark`, which only order or group rows.
    pub fn forget(&mut self, mark: usize) {
        self.operands.truncate(mark);
    }

    fn refuse_if(&self, depends: bool) -> Result<()> {
        let Some(zone) = self.zone.as_ref().filter(|_| depends) else { return Ok(()) };
        let what = format!("a result that depends on the session's time zone, {zone},");
        Err(instead(what, "SET TIME ZONE 'UTC' first").into())
    }

    /// Checks `expr`, just bound as `value`. Its operands are the expressions checked since `mark`.
    pub fn check_expression(&mut self, expr: &Expr, value: &Expression, mark: usize) -> Result<()> {
        if !self.is_set() {
            return Ok(());
        }
        let operands = self.operands.split_off(mark);
        self.operands.extend(kind(value));
        let name =
            if matches!(expr, Expr::Function(_)) { script_label(expr) } else { String::new() };
        let keeps = match expr {
            Expr::Subquery(_) | Expr::Exists { .. } => return Ok(()),
            Expr::BinaryOp { .. } if adds_clock_time(value) => return Ok(()),
            Expr::BinaryOp { op, .. } => {
                matches!(op, Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq)
            }
            Expr::Function(_) => KEEP_INSTANTS.contains(&&*name),
            Expr::Cast { .. } => value.kind() == T::TimestampTz,
            Expr::Nested(_) | Expr::Case { .. } => true,
            _ => value.kind() == T::Bool,
        };
        let has_instant = operands.contains(&T::TimestampTz)
            || (value.kind() == T::TimestampTz && !operands.is_empty());
        let are_instants = operands.iter().all(|kind| matches!(kind, T::TimestampTz | T::Bool));
        self.refuse_if(LOCAL_CLOCKS.contains(&&*name) || (has_instant && !(keeps && are_instants)))
    }

    /// Checks that converting `value` to `to` neither makes nor takes apart a `timestamptz`.
    pub fn check_conversion(&self, value: &Expression, to: T) -> Result<()> {
        let crosses = |from| (from == T::TimestampTz) != (to == T::TimestampTz);
        self.refuse_if(self.is_set() && kind(value).is_some_and(crosses))
    }

    /// Checks a column that takes its default, which might read the local time.
    pub fn check_default(&self, column: &Column) -> Result<()> {
        let reads_clock = || {
            let default = column.default_expression.to_lowercase();
            let clocks = ["now(", "current_date", "current_time", "localtime"];
            clocks.iter().any(|clock| default.contains(clock))
        };
        let is_instant = column.column_type().kind() == T::TimestampTz;
        self.refuse_if(self.is_set() && !is_instant && reads_clock())
    }
}
