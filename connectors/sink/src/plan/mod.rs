//! The engine's decisions, as plain functions: what tables and columns are called in the target, how
//! a table evolves, whether two values are the same, and whether a sync
//! would feed itself.

pub mod canonical;
pub mod evolve;
pub mod log;
pub mod loops;
pub mod names;
