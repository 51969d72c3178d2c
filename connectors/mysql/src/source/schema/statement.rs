//! Does to the schema what a statement of the log has done.
//!
//! A statement that writes rows has no rows in the log. Its table has missed changes, and through a trigger,
//! a view or a cascade so may any other.

use sillage_source::Unlogged;

use super::{
    Schema, alter,
    clause::{Clause, Clauses, Name, NewIndex},
    collations::{Collations, Encoding},
    table::{Reference, Table, same},
    tokens::{Token, Tokens},
};

const NOT_UNDERSTOOD: &str = "a statement that changed it was not understood";
const REWRITTEN: &str = "a change of its definition may have changed its rows";
const WRITTEN: &str =
    "a write to it was logged as a statement; keep binlog_format at ROW in every session";
const MAYBE_WRITTEN: &str = "a write was logged as a statement, and may have reached it";

const TEMPORARY: &str = "a statement has named it, or else a temporary table of its name";

const WRITES: &str = "INSERT, REPLACE, UPDATE, DELETE, LOAD DATA, LOAD XML";
const MODIFIERS: &str = "LOW_PRIORITY, HIGH_PRIORITY, DELAYED, QUICK, IGNORE, INTO, FROM, TABLE";
/// The statements that change no table's rows or definition, unless an earlier rule has taken them.
const HARMLESS: &str = "CREATE, ALTER, DROP, RENAME USER, GRANT, REVOKE, SET, FLUSH, ANALYZE, OPTIMIZE, \
    INSTALL, UNINSTALL, CHECK, CACHE, RESET, RELEASE";

/// What the log says of a statement, beside its text.
pub struct Session<'a> {
    pub database: &'a str,
    pub server_collation: &'a str,
    pub collations: &'a Collations,
    /// Whether it ended with an error, and so may have been done in part.
    pub has_failed: bool,
    /// Whether it may name a temporary table, which hides any other of its name.
    pub is_private: bool,
}

pub fn apply(schema: &mut Schema, mut tokens: Tokens, session: &Session) {
    if tokens.eat("SET STATEMENT") {
        while !tokens.eat("FOR") && tokens.group().is_some() {}
    }
    if (Statement { schema, tokens: tokens.clone(), session }).run().is_some() {
        return;
    }
    let mut is_near = schema.database(session.database).is_some();
    while !is_near && let Some(token) = tokens.next() {
        let (Token::Word(name) | Token::Name(name)) = token else { continue };
        is_near = schema.database(&name).is_some() && tokens.sees(".");
    }
    if is_near {
        schema.unlogged(None, Unlogged::Suspected, MAYBE_WRITTEN);
    }
}

struct Statement<'a> {
    schema: &'a mut Schema,
    tokens: Tokens<'a>,
    session: &'a Session<'a>,
}

impl Statement<'_> {
    /// `None` if it may have written any table.
    fn run(&mut self) -> Option<()> {
        let tokens = &mut self.tokens;
        if tokens.eat_any("CREATE OR REPLACE, CREATE") {
            let replaces = !self.sees_later("IF NOT EXISTS");
            self.create(replaces)
        } else if tokens.eat("ALTER") {
            tokens.eat("ONLINE");
            let ignores = tokens.eat("IGNORE");
            if tokens.eat_any("TABLE IF EXISTS, TABLE") {
                let name = self.name()?;
                self.alter(&name, |clauses| {
                    clauses.all.extend(ignores.then_some(Clause::Rewrite(None)));
                    clauses.alter()
                });
            } else if tokens.eat_any("DATABASE, SCHEMA") {
                self.define_database(false)?;
            }
            Some(())
        } else if tokens.eat("DROP") {
            self.remove()
        } else if tokens.eat_any("RENAME TABLE, RENAME TABLES") {
            self.rename_all()
        } else if tokens.eat_any("TRUNCATE TABLE, TRUNCATE") {
            let name = self.name()?;
            let id = self.schema.get(&name.0, &name.1).map(|table| table.id);
            if !self.may_be_temporary(&name) {
                self.schema.changes.truncated.extend(id);
            }
            Some(())
        } else if tokens.eat_any("REPAIR TABLE, REPAIR TABLES") {
            self.names()?
                .iter()
                .for_each(|name| self.note(name, Unlogged::Rewritten, "it was repaired"));
            Some(())
        } else if tokens.sees(WRITES) {
            if tokens.sees("LOAD") {
                while !tokens.sees("INTO TABLE") && tokens.next().is_some() {}
            }
            tokens.eat_any(WRITES);
            while tokens.eat_any(MODIFIERS) {}
            let name = self.name()?;
            self.note(&name, Unlogged::Missed, WRITTEN);
            None
        } else {
            (tokens.peek().is_none() || tokens.sees(HARMLESS)).then_some(())
        }
    }

    /// Whether these words follow the next one.
    fn sees_later(&self, words: &str) -> bool {
        let mut ahead = self.tokens.clone();
        ahead.next().is_some() && ahead.sees(words)
    }

    fn name(&mut self) -> Option<Name> {
        self.tokens.table(self.session.database)
    }

    fn names(&mut self) -> Option<Vec<Name>> {
        let mut names = vec![self.name()?];
        while self.tokens.eat(",") {
            names.push(self.name()?);
        }
        Some(names)
    }

    fn note(&mut self, (database, name): &Name, kind: Unlogged, cause: &str) {
        if let Some(id) = self.schema.get(database, name).map(|table| table.id) {
            self.schema.unlogged(Some(id), kind, cause);
        }
    }

    /// If so, the statement is left to a heal and to the catalog.
    fn may_be_temporary(&mut self, name: &Name) -> bool {
        if self.session.is_private {
            self.note(name, Unlogged::Suspected, TEMPORARY);
        }
        self.session.is_private
    }

    fn give_up(&mut self, (database, table): &Name) {
        if self.schema.database(database).is_some() {
            tracing::warn!(database, table, "{NOT_UNDERSTOOD}");
        }
        self.schema.doubt(database, table, NOT_UNDERSTOOD)
    }

    fn create(&mut self, replaces: bool) -> Option<()> {
        let tokens = &mut self.tokens;
        if tokens.eat_any("TABLE IF NOT EXISTS, TABLE") {
            let name = self.name()?;
            if replaces || self.schema.get(&name.0, &name.1).is_none() {
                return self.create_table(&name);
            }
        } else if tokens.eat_any("DATABASE IF NOT EXISTS, DATABASE, SCHEMA IF NOT EXISTS, SCHEMA") {
            let name = tokens.clone().name()?;
            let has_tables =
                self.schema.tables().any(|own| own.database == self.schema.stored(&name));
            if replaces || !has_tables {
                self.drop_database(&name);
                self.define_database(true)?;
            }
        } else {
            let is_unique = tokens.eat("UNIQUE");
            tokens.eat_any("FULLTEXT, SPATIAL, VECTOR");
            if tokens.eat("INDEX") {
                let may_exist = tokens.eat("IF NOT EXISTS");
                let name = tokens.name()?;
                while !tokens.eat("ON") && tokens.next().is_some() {}
                let table = self.name()?;
                self.alter(&table, |clauses| {
                    clauses.all.extend((!may_exist).then(|| Clause::DropIndex(name.clone())));
                    clauses.index(NewIndex { name, is_unique, may_exist, ..NewIndex::default() })
                });
            }
        }
        Some(())
    }

    fn create_table(&mut self, (database, name): &Name) -> Option<()> {
        let Some(outer) = self.schema.database(database).cloned() else { return Some(()) };
        let table = if self.tokens.eat_any("LIKE, ( LIKE") {
            let (its, model) = self.name()?;
            let model = self
                .schema
                .get(&its, &model)
                .filter(|_| !self.session.is_private)
                .map(|model| (**model).clone());
            model.map(|model| Table { id: 0, references: Vec::new(), has_missed: false, ..model })
        } else {
            let tokens = self.tokens.clone();
            define(tokens, (database, name), self.session.collations, &outer)
        };
        self.schema.remove(database, name);
        match table.filter(|_| !self.session.has_failed) {
            Some(table) => drop(self.schema.put(Table {
                database: database.clone(),
                name: name.clone(),
                ..table
            })),
            None => self.give_up(&(database.clone(), name.clone())),
        }
        Some(())
    }

    fn alter(&mut self, name: &Name, read: impl FnOnce(&mut Clauses) -> Option<()>) {
        if self.may_be_temporary(name) {
            return;
        }
        let (tokens, current) = (self.tokens.clone(), self.session.database);
        let mut clauses = Clauses { tokens, database: &name.0, current, all: Vec::new() };
        let is_read = read(&mut clauses).is_some() && !self.session.has_failed;
        let old = self
            .schema
            .get(&name.0, &name.1)
            .filter(|old| is_read && old.doubt.is_empty())
            .cloned();
        let outer = self.schema.database(&name.0).map_or("", |own| own);
        let new = old
            .as_ref()
            .and_then(|old| alter::apply(old, &clauses.all, self.session.collations, outer));
        match old.zip(new) {
            Some((old, (new, is_rewritten))) => {
                let renamed = |name: &String| Some(&new.column(old.named(name)?.id)?.name).cloned();
                self.schema.put(new.clone());
                self.follow(name, |reference| {
                    let names = reference.referred.iter_mut();
                    names.for_each(|own| *own = renamed(own).unwrap_or(own.clone()))
                });
                if is_rewritten {
                    self.note(name, Unlogged::Rewritten, REWRITTEN);
                }
            }
            None => self.give_up(name),
        }
        for clause in &clauses.all {
            match clause {
                Clause::RenameTo(new) => self.rename(name, new),
                Clause::Rewrite(Some(other)) => self.note(other, Unlogged::Rewritten, REWRITTEN),
                _ => {}
            }
        }
    }

    /// Changes the foreign keys that refer to a table.
    fn follow(&mut self, parent: &Name, change: impl Fn(&mut Reference)) {
        let (schema, mut changed) = (&*self.schema, Vec::new());
        let refers = |own: &Reference| {
            schema.key(&own.database, &own.table) == schema.key(&parent.0, &parent.1)
        };
        for old in schema.tables().filter(|table| table.references.iter().any(refers)) {
            let mut table = (**old).clone();
            table.references.iter_mut().filter(|own| refers(own)).for_each(&change);
            changed.extend((table != **old).then_some(table));
        }
        for table in changed {
            self.schema.put(table);
        }
    }

    fn rename_all(&mut self) -> Option<()> {
        self.tokens.eat("IF EXISTS");
        loop {
            let old = self.name()?;
            while !self.tokens.eat("TO") {
                self.tokens.next()?;
            }
            let new = self.name()?;
            if !self.may_be_temporary(&old) {
                self.rename(&old, &new);
            }
            if !self.tokens.eat(",") {
                return Some(());
            }
        }
    }

    fn rename(&mut self, old: &Name, new: &Name) {
        self.follow(old, |reference| (reference.database, reference.table) = new.clone());
        let Some(table) = self.schema.remove(&old.0, &old.1) else {
            if self.schema.get(&new.0, &new.1).is_none() {
                self.schema.doubt(&new.0, &new.1, "it has come from another database");
            }
            return;
        };
        let mut table = Table { database: new.0.clone(), name: new.1.clone(), ..(*table).clone() };
        for reference in &mut table.references {
            if let Some((_, number)) =
                reference.name.rsplit_once("_ibfk_").filter(|own| same(own.0, &old.1))
            {
                reference.name = format!("{}_ibfk_{number}", new.1);
            }
        }
        if self.schema.database(&new.0).is_some() {
            self.schema.put(table);
        }
    }

    fn remove(&mut self) -> Option<()> {
        let tokens = &mut self.tokens;
        if tokens.eat_any("TABLE, TABLES") {
            tokens.eat("IF EXISTS");
            self.names()?.iter().for_each(|name| drop(self.schema.remove(&name.0, &name.1)));
        } else if tokens.eat_any("DATABASE, SCHEMA") {
            tokens.eat("IF EXISTS");
            let name = tokens.name()?;
            self.drop_database(&name);
        } else if tokens.eat_any("INDEX IF EXISTS, INDEX") {
            let index = tokens.name()?;
            tokens.expect("ON")?;
            let table = self.name()?;
            self.alter(&table, |clauses| {
                clauses.all.push(Clause::DropIndex(index));
                Some(())
            });
        }
        Some(())
    }

    fn drop_database(&mut self, name: &str) {
        let folded = self.schema.fold(name);
        let own = self.schema.tables.keys().filter(|(database, _)| *database == folded);
        Vec::from_iter(own.cloned())
            .iter()
            .for_each(|(_, table)| drop(self.schema.remove(name, table)));
    }

    fn define_database(&mut self, is_new: bool) -> Option<()> {
        let (tokens, mut encoding) = (&mut self.tokens, Encoding::default());
        let is_unnamed = !is_new && tokens.sees("DEFAULT, CHARACTER, CHARSET, COLLATE");
        let name = if is_unnamed { self.session.database.into() } else { tokens.name()? };
        while encoding.take(tokens) || tokens.next().is_some() {}
        if let Some(old) = self.schema.database(&name) {
            let outer = if is_new { self.session.server_collation } else { old };
            self.schema.set_database(&name, self.session.collations.resolve(&encoding, outer));
        }
        Some(())
    }
}

/// The table that the rest of a `CREATE TABLE` defines. `outer` is the collation of its database.
pub fn define(
    tokens: Tokens,
    (database, name): (&str, &str),
    collations: &Collations,
    outer: &str,
) -> Option<Table> {
    let mut clauses = Clauses { tokens, database, current: database, all: Vec::new() };
    clauses.create()?;
    let (database, name, collation) = (database.into(), name.into(), outer.into());
    let empty = Table { database, name, collation, engine: "innodb".into(), ..Table::default() };
    alter::apply(&empty, &clauses.all, collations, outer).map(|(table, _)| table)
}
