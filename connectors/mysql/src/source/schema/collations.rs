//! A server's collations, and the one that a definition means.

use std::collections::HashMap;

use sillage_source::Matching;

use super::{table::BINARY, tokens::Tokens};

#[derive(Default)]
pub struct Collations {
    pub by_id: HashMap<u16, String>,
    /// By character set.
    pub defaults: HashMap<String, String>,
}

/// What a definition says of its text.
#[derive(Clone, Default, PartialEq)]
pub struct Encoding {
    pub charset: Option<String>,
    pub collation: Option<String>,
    /// Whether it has the attribute `BINARY`.
    pub is_by_code: bool,
}

/// A name of a character set or a collation, as every release spells it.
pub fn spelled(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    match name.strip_prefix("utf8") {
        Some(rest) if rest.is_empty() || rest.starts_with('_') => format!("utf8mb3{rest}"),
        _ => name,
    }
}

impl Encoding {
    /// Takes a `CHARACTER SET` or a `COLLATE`, and says whether one came next.
    pub fn take(&mut self, tokens: &mut Tokens) -> bool {
        let part = if tokens.eat_any("CHARACTER SET, CHAR SET, CHARSET") {
            &mut self.charset
        } else if tokens.eat("COLLATE") {
            &mut self.collation
        } else {
            return false;
        };
        tokens.eat("=");
        *part = tokens.name().map(|name| spelled(&name));
        true
    }
}

impl Collations {
    /// The collation of something whose table, or database, has the collation `outer`.
    pub fn resolve(&self, encoding: &Encoding, outer: &str) -> String {
        let given = |name: &Option<String>| name.clone().filter(|name| name != "default");
        let named = given(&encoding.charset);
        let charset = named.as_deref().unwrap_or(super::table::charset_of(outer));
        match given(&encoding.collation) {
            // MariaDB's newer collations serve several character sets.
            Some(short) if short.starts_with("uca") => format!("{charset}_{short}"),
            Some(collation) => collation,
            None if charset == BINARY => BINARY.into(),
            None if encoding.is_by_code => format!("{charset}_bin"),
            None if named.is_none() => outer.into(),
            None => self.defaults.get(charset).cloned().unwrap_or(format!("{charset}_general_ci")),
        }
    }
}

/// Whether only the same text is equal under a collation, and text sorts by code point.
pub fn is_exact(collation: &str) -> bool {
    ["utf8mb4_0900_bin", "utf8mb4_nopad_bin", "utf8mb3_nopad_bin", "ascii_nopad_bin"]
        .contains(&collation)
}

/// Which printable ASCII is equal under a collation. A language's own rules can join letters, as Latin's U and V.
pub fn matching(collation: &str) -> Matching {
    const BLIND: [&str; 8] = [
        "general_ci",
        "swedish_ci",
        "unicode_ci",
        "unicode_520_ci",
        "0900_ai_ci",
        "0900_as_ci",
        "uca1400_ai_ci",
        "uca1400_as_ci",
    ];
    match collation.split_once('_').map(|(_, rules)| rules) {
        Some(rules) if BLIND.contains(&rules) => Matching::CaseBlind,
        None | Some("general_cs" | "0900_as_cs" | "uca1400_as_cs") => Matching::Exact,
        Some(rules) if rules.ends_with("bin") => Matching::Exact,
        Some(_) => Matching::Wider,
    }
}
