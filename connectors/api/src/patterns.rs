//! The patterns by which a job leaves tables out of `all`.

use sillage_proto::name::{TableName, fold};
use wildmatch::WildMatch;

/// Patterns of the form "schema.table", in which `*` matches any text. Case does not count.
#[derive(Clone, Default)]
pub struct Patterns(Vec<WildMatch>);

impl Patterns {
    /// Reads patterns.
    pub fn new(patterns: &[String]) -> Patterns {
        Patterns(patterns.iter().map(|pattern| WildMatch::new(&fold(pattern))).collect())
    }

    /// Whether any of them matches a table.
    pub fn matches(&self, name: &TableName) -> bool {
        let plain = fold(&format!("{}.{}", name.schema, name.table));
        self.0.iter().any(|pattern| pattern.matches(&plain))
    }
}
