//! `pg_catalog`: the part of PostgreSQL's catalog that its tools read, as views of our own.
//!
//! [`objects`](super::objects) numbers what one user may see. `views` lists that in PostgreSQL's tables, `definitions` prints it as
//! SQL, and `functions` serves both to queries. What Sillage lacks, such as policies, is a table with no rows. Tools'
//! queries run as any other does.

mod definitions;
mod functions;
mod views;

pub use functions::function;
pub use views::view;
