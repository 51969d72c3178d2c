//! The evidence that decides how a text is read. The parser only collects it, and `Script::check`
//! weighs it at the end of the text.

use sillage_proto::Error;
use sqlparser::ast::DataType;

use super::types::{ONLY_IN_TRANSACT, namesake, stem};

/// What has been found in a text so far. Of each kind of error, the first is kept.
#[derive(Default)]
pub struct Findings {
    /// Whether the text has a statement that only T-SQL has.
    pub is_script: bool,
    /// Something that is refused in either reading.
    pub refusal: Option<Error>,
    /// A spelling that PostgreSQL would read differently.
    pub divergence: Option<Error>,
    /// A type name that has another meaning in PostgreSQL.
    pub namesake: Option<Error>,
    /// Whether the text names a type that PostgreSQL lacks, which excuses a `namesake`.
    pub has_transact_type: bool,
    /// A statement that ends with no semicolon, which only T-SQL allows.
    pub unended: Option<Error>,
    /// A word that starts a statement in T-SQL, and is an alias in PostgreSQL.
    pub doubt: Option<Error>,
}

impl Findings {
    pub fn note_type(&mut self, named: &DataType) {
        let name = stem(named);
        self.has_transact_type |= ONLY_IN_TRANSACT.contains(&&*name);
        self.namesake = self.namesake.take().or_else(|| namesake(&name));
    }
}
