//! Data definition: databases, schemas, tables, views, triggers and capture instances.
//!
//! A definition is changed by an effect that replaces it whole, and the draft's own catalog follows
//! at once, so later operations of the transaction see it.

pub mod alter;
pub mod capture;
mod columns;
mod constraints;
pub mod databases;
pub mod define;
pub mod mirrors;
pub mod schemas;
pub mod tables;
pub mod triggers;
pub mod views;
