//! Feeds changed bytes to the decoders of all that Sillage stores.
//!
//! Bytes that are changed under their checksums must give an error, or the right result. Bytes
//! whose checksums are made valid again reach the code behind, and may give any error or result.
//! Neither may panic, hang or take much memory. See docs/fault-tests.md.

mod cases;
mod frames;
mod mutate;
mod node;
mod runner;
mod sample;
