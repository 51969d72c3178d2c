//! The engine's decisions, as functions with no input or output of their own.
//!
//! `selection` says which tables the settings mean, `binding` which table each mirror follows,
//! `secrets` which columns stay out, `columns` how a mirror changes with its table, `fingerprint`
//! whether it must be healed, and `window` what a read cannot be trusted for.

pub mod binding;
pub mod cascade;
pub mod columns;
pub mod fingerprint;
pub mod secrets;
pub mod selection;
pub mod window;
