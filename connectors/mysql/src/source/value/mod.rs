//! A column's values, from the `log` and from a `query`. Both give a value in the same form.

pub mod charset;
mod decimal;
mod json;
pub mod log;
pub mod query;
mod temporal;
