//! The unique indexes and foreign keys that a script must satisfy at every step.
//!
//! A *token* is a hash of one constraint and one value of it. Two rows clash, or one is the other's parent, where
//! they have a token in common. Text that a collation could take for equal gets one token, which at worst makes a
//! row wait for no need.

use sillage_connector::undo::{Link, Table};
use sillage_proto::{
    types::{Collation, Variant},
    v1::{Column, ReferentialAction, TypeKind, Value},
};
use xxhash_rust::xxh3::Xxh3Default;

pub type Token = u64;

pub struct Unique {
    pub table: usize,
    pub places: Vec<usize>,
    pub is_deferred: bool,
    /// Whether a foreign key refers to it.
    pub is_referred: bool,
}

/// A foreign key whose parent the commit has changed.
pub struct Reference {
    pub link: Link,
    /// The parent's key, among the uniques.
    pub unique: usize,
    /// The child's table and columns, if the commit has changed it too. The columns are in the key's order.
    pub child: Option<(usize, Vec<usize>)>,
}

pub struct Rules {
    pub tables: Vec<Table>,
    pub uniques: Vec<Unique>,
    pub references: Vec<Reference>,
    /// For each table, the places of the columns that are part of any foreign key.
    pub referring: Vec<Vec<usize>>,
    /// Whether a row that refers to itself counts as its own child.
    pub is_own_child: bool,
}

/// Whether an action changes the children.
pub fn acts(action: ReferentialAction) -> bool {
    !matches!(action, ReferentialAction::Unspecified | ReferentialAction::Restrict)
}

impl Reference {
    /// What happens to the children when their parent's key goes, by a delete or else by an update.
    pub fn action(&self, is_delete: bool) -> ReferentialAction {
        if is_delete { self.link.on_delete } else { self.link.on_update }
    }
}

impl Rules {
    pub fn new(tables: Vec<Table>, links: Vec<Link>, is_own_child: bool) -> Rules {
        let (mut uniques, mut references) = (Vec::new(), Vec::new());
        for (table, own) in tables.iter().enumerate() {
            let all = own.uniques.iter().cloned();
            uniques.extend(all.map(|(places, is_deferred)| Unique {
                table,
                places,
                is_deferred,
                is_referred: false,
            }));
        }
        let find = |(name, columns): &(_, Vec<String>)| {
            let table = tables.iter().position(|own| own.name == *name)?;
            Some((table, tables[table].places(columns)?))
        };
        let mut referring = vec![Vec::new(); tables.len()];
        for link in links {
            find(&link.child)
                .into_iter()
                .for_each(|(table, places)| referring[table].extend(places));
            let Some((table, places)) = find(&link.parent) else { continue };
            let unique = uniques
                .iter()
                .position(|own| (own.table, &own.places) == (table, &places))
                .unwrap_or_else(|| {
                    uniques.push(Unique { table, places, is_deferred: true, is_referred: true });
                    uniques.len() - 1
                });
            uniques[unique].is_referred = true;
            references.push(Reference { unique, child: find(&link.child), link });
        }
        Rules { tables, uniques, references, referring, is_own_child }
    }

    /// A table's unique indexes, each with its number.
    pub fn uniques_of(&self, table: usize) -> impl Iterator<Item = (usize, &Unique)> {
        self.uniques.iter().enumerate().filter(move |(_, own)| own.table == table)
    }

    /// A table's foreign keys, each with its number and its columns.
    pub fn references_from(
        &self,
        table: usize,
    ) -> impl Iterator<Item = (usize, &Reference, &[usize])> {
        let all = self.references.iter().enumerate();
        all.filter_map(move |(number, own)| {
            own.child
                .as_ref()
                .filter(|child| child.0 == table)
                .map(|child| (number, own, &child.1[..]))
        })
    }

    /// The foreign keys to a table, each with its number and the columns that it refers to.
    pub fn references_to(
        &self,
        table: usize,
    ) -> impl Iterator<Item = (usize, &Reference, &[usize])> {
        let all = self
            .references
            .iter()
            .enumerate()
            .map(|(number, own)| (number, own, &self.uniques[own.unique]));
        all.filter(move |(.., key)| key.table == table)
            .map(|(number, own, key)| (number, own, &key.places[..]))
    }

    /// The token of a unique index for a row's values at `places`. `None` if one is NULL.
    pub fn token(&self, unique: usize, row: &[Value], places: &[usize]) -> Option<Token> {
        let (key, mut hash) = (&self.uniques[unique], Xxh3Default::new());
        hash.update(&unique.to_le_bytes());
        for (&place, &own) in places.iter().zip(&key.places) {
            let text = comparable(
                Some(&row[place]).filter(|value| !value.is_null())?,
                &self.tables[key.table].columns[own],
            );
            hash.update(&text.len().to_le_bytes());
            hash.update(text.as_bytes());
        }
        Some(hash.digest())
    }

    /// The token under which the children by one foreign key are listed.
    pub fn child_token(&self, reference: usize, row: &[Value], places: &[usize]) -> Option<Token> {
        self.token(self.references[reference].unique, row, places)
            .map(|token| token.wrapping_add(reference as u64))
    }
}

fn comparable(value: &Value, column: &Column) -> String {
    let (text, of) = (value.to_string(), column.column_type());
    match of.kind() {
        TypeKind::Decimal if text.contains('.') => {
            text.trim_end_matches('0').trim_end_matches('.').into()
        }
        TypeKind::Text if of.collation == Collation::Nondeterministic => {
            text.trim_end_matches(' ').to_lowercase()
        }
        TypeKind::Text if of.variant == Variant::Char => text.trim_end_matches(' ').into(),
        _ => text,
    }
}
