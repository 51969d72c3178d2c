//! The calls of [`Client`](crate::Client), by area. Each method builds a request and unpacks its
//! response, or delegates to the module that has the logic. No other module depends on these.

mod admin;
mod changes;
mod tables;
mod topics;
