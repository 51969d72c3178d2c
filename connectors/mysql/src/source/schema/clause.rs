//! Reads the clauses of `CREATE TABLE` and `ALTER TABLE`. Each function gives `None` for what it does not
//! understand.

use sillage_proto::v1::ReferentialAction;

use super::{
    collations::Encoding,
    column::Draft,
    table::{PRIMARY, Reference},
    tokens::Tokens,
};

/// A database's name and a table's.
pub type Name = (String, String);

pub enum Clause {
    /// With whether it may be there already.
    AddColumn(Draft, Place, bool),
    /// The column of this name gets a new definition.
    ChangeColumn(String, Draft, Place),
    RenameColumn(String, String),
    DropColumn(String),
    /// This column gets another default.
    AlterColumn(String),
    AddIndex(NewIndex),
    RenameIndex(String, String),
    DropIndex(String),
    /// With the names of its columns.
    AddReference(Reference, Vec<String>),
    DropReference(String),
    DropConstraint(String),
    DefaultEncoding(Encoding),
    ConvertTo(Encoding),
    Engine(String),
    Versioning(bool),
    RenameTo(Name),
    /// Rows come or go, and so do those of this other table.
    Rewrite(Option<Name>),
}

#[derive(Clone, PartialEq)]
pub enum Place {
    Unchanged,
    First,
    After(String),
}

#[derive(Default)]
pub struct NewIndex {
    /// Empty if the server chooses it.
    pub name: String,
    /// Each with whether it descends. An expression has no name.
    pub parts: Vec<(String, bool)>,
    pub is_unique: bool,
    pub is_partial: bool,
    pub may_exist: bool,
}

/// The clauses of one statement.
pub struct Clauses<'a> {
    pub tokens: Tokens<'a>,
    /// The database of the statement's table.
    pub database: &'a str,
    /// The session's database.
    pub current: &'a str,
    pub all: Vec<Clause>,
}

/// The options of a table that can be given with no `=`, and that decide nothing here.
const OPTIONS: &str = "AUTO_INCREMENT, AVG_ROW_LENGTH, CHECKSUM, COMMENT, COMPRESSION, CONNECTION, \
    DATA DIRECTORY, INDEX DIRECTORY, DELAY_KEY_WRITE, ENCRYPTION, INSERT_METHOD, KEY_BLOCK_SIZE, \
    MAX_ROWS, MIN_ROWS, PACK_KEYS, ROW_FORMAT, STATS_AUTO_RECALC, STATS_PERSISTENT, \
    STATS_SAMPLE_PAGES, TABLESPACE, STORAGE, ALGORITHM, LOCK, PAGE_CHECKSUM, TRANSACTIONAL, \
    AUTOEXTEND_SIZE, SECONDARY_ENGINE, ENGINE_ATTRIBUTE";
const HARMLESS: &str = "FORCE, DISABLE KEYS, ENABLE KEYS, WITH VALIDATION, WITHOUT VALIDATION, \
    REMOVE PARTITIONING, UPGRADE PARTITIONING, START TRANSACTION, DEFAULT";
const KEEPS_ROWS: &str = "ORDER BY, ADD PARTITION, COALESCE PARTITION, REORGANIZE PARTITION, \
    REBUILD PARTITION, ANALYZE PARTITION, CHECK PARTITION, OPTIMIZE PARTITION";
const MOVES_ROWS: &str = "DROP PARTITION, TRUNCATE PARTITION, REPAIR PARTITION, DISCARD, IMPORT, \
    CONVERT PARTITION, CONVERT TABLE";
const KEYS: &str = "PRIMARY, UNIQUE, FOREIGN, CHECK";
const INDEXES: &str =
    "CONSTRAINT, INDEX, KEY, FULLTEXT, SPATIAL, VECTOR INDEX, VECTOR KEY, PERIOD FOR";

impl Clauses<'_> {
    /// All that follows the name in a `CREATE TABLE`.
    pub fn create(&mut self) -> Option<()> {
        self.elements(false)?;
        while self.tokens.peek().is_some() {
            self.tokens.eat_any(",, ;").then_some(()).or_else(|| self.option())?;
        }
        Some(())
    }

    /// The same of an `ALTER TABLE`.
    pub fn alter(&mut self) -> Option<()> {
        self.skip_wait();
        while self.tokens.peek().is_some() {
            self.tokens.eat_any(",, ;").then_some(()).or_else(|| self.alteration())?;
        }
        Some(())
    }

    pub fn skip_wait(&mut self) {
        if !self.tokens.eat("NOWAIT") && self.tokens.eat("WAIT") {
            self.tokens.next();
        }
    }

    fn elements(&mut self, may_exist: bool) -> Option<()> {
        self.tokens.expect("(")?;
        loop {
            self.element(may_exist)?;
            if !self.tokens.eat(",") {
                return self.tokens.expect(")");
            }
        }
    }

    fn element(&mut self, may_exist: bool) -> Option<()> {
        if self.tokens.sees(KEYS) || self.tokens.sees(INDEXES) {
            return self.constraint();
        }
        let (draft, place, more) = self.column()?;
        self.all.push(Clause::AddColumn(draft, place, may_exist));
        self.all.extend(more);
        Some(())
    }

    /// A column's definition, and the clauses that it implies.
    fn column(&mut self) -> Option<(Draft, Place, Vec<Clause>)> {
        let (mut draft, mut place, mut more) =
            (Draft::read(&mut self.tokens)?, Place::Unchanged, Vec::new());
        let own = vec![draft.column.name.clone()];
        while !self.tokens.is_at_end() && !self.tokens.sees("PARTITION BY, REMOVE PARTITIONING") {
            let is_named = self.tokens.eat("CONSTRAINT") && !self.tokens.sees("CHECK, REFERENCES");
            let name = if is_named { self.tokens.name()? } else { String::new() };
            if self.tokens.eat("FIRST") {
                place = Place::First;
            } else if self.tokens.eat("AFTER") {
                place = Place::After(self.tokens.name()?);
            } else if self.tokens.sees("REFERENCES") {
                let reference = Clause::AddReference(self.reference(name)?, own.clone());
                more.extend(self.tokens.dialect.has_inline_references.then_some(reference));
            } else {
                draft.attribute(&mut self.tokens)?;
            }
        }
        for (name, _) in
            [(PRIMARY, draft.is_primary), ("", draft.is_unique)].iter().filter(|own| own.1)
        {
            let (name, parts) = ((*name).into(), vec![(own[0].clone(), false)]);
            more.push(Clause::AddIndex(NewIndex {
                name,
                parts,
                is_unique: true,
                ..Default::default()
            }));
        }
        more.extend(draft.is_versioned.then_some(Clause::Versioning(true)));
        Some((draft, place, more))
    }

    fn constraint(&mut self) -> Option<()> {
        let (tokens, mut index) = (&mut self.tokens, NewIndex::default());
        if tokens.eat("CONSTRAINT") && !tokens.eat("IF NOT EXISTS") && !tokens.sees(KEYS) {
            index.name = tokens.name()?;
        }
        if tokens.eat_any("CHECK, PERIOD FOR") {
            return tokens.skip_clause();
        }
        let (is_primary, is_foreign) = (tokens.eat("PRIMARY"), tokens.eat("FOREIGN"));
        index.is_unique = is_primary || tokens.eat("UNIQUE");
        tokens.eat_any("FULLTEXT, SPATIAL, VECTOR");
        tokens.eat_any("KEY, INDEX");
        index.may_exist = tokens.eat("IF NOT EXISTS");
        let name = if tokens.sees("(, USING") { String::new() } else { tokens.name()? };
        if is_foreign {
            let columns = tokens.list(Tokens::name)?;
            // Only MariaDB gives a foreign key the name of its index.
            let is_its = index.name.is_empty() && tokens.dialect.is_mariadb;
            let reference = self.reference(if is_its { name } else { index.name })?;
            self.all.push(Clause::AddReference(reference, columns));
            return Some(());
        } else if is_primary {
            index.name = PRIMARY.into();
        } else if !name.is_empty() {
            index.name = name;
        }
        self.index(index)
    }

    /// An index's parts, and the options around them.
    pub fn index(&mut self, mut index: NewIndex) -> Option<()> {
        let tokens = &mut self.tokens;
        while !tokens.is_at_end() && !tokens.sees("PARTITION BY") {
            if tokens.eat("USING HASH") {
                index.is_partial |= tokens.dialect.is_mariadb;
            } else if tokens.sees("(") && index.parts.is_empty() {
                index.parts = tokens.list(|tokens| {
                    let name = if tokens.sees("(") { String::new() } else { tokens.name()? };
                    // A period is no column.
                    let name = if tokens.sees("WITHOUT") { String::new() } else { name };
                    if tokens.sees("(, WITHOUT") {
                        index.is_partial = tokens.group().is_some();
                    }
                    let is_descending = tokens.eat("DESC");
                    tokens.skip_clause().map(|()| (name, is_descending))
                })?;
            } else {
                tokens.group()?;
            }
        }
        self.all.push(Clause::AddIndex(index));
        Some(())
    }

    fn reference(&mut self, name: String) -> Option<Reference> {
        let tokens = &mut self.tokens;
        tokens.expect("REFERENCES")?;
        let (database, table) = tokens.table(self.database)?;
        let referred = if tokens.sees("(") { tokens.list(Tokens::name)? } else { Vec::new() };
        let mut reference = Reference { name, database, table, referred, ..Reference::default() };
        tokens.eat_any("MATCH FULL, MATCH PARTIAL, MATCH SIMPLE");
        // A column's own ON UPDATE can follow.
        while tokens
            .sees("ON DELETE, ON UPDATE CASCADE, ON UPDATE SET, ON UPDATE RESTRICT, ON UPDATE NO")
        {
            let is_delete = tokens.eat("ON DELETE") || !tokens.eat("ON UPDATE");
            let action = if tokens.eat("CASCADE") {
                ReferentialAction::Cascade
            } else if tokens.eat("SET NULL") {
                ReferentialAction::SetNull
            } else {
                tokens.eat_any("RESTRICT, NO ACTION, SET DEFAULT").then(Default::default)?
            };
            if is_delete {
                reference.set_on_delete(action)
            } else {
                reference.set_on_update(action)
            }
        }
        Some(reference)
    }

    fn option(&mut self) -> Option<()> {
        let (tokens, mut encoding) = (&mut self.tokens, Encoding::default());
        if encoding.take(tokens) {
            self.all.push(Clause::DefaultEncoding(encoding));
        } else if tokens.eat_any("ENGINE, STORAGE ENGINE") {
            tokens.eat("=");
            self.all.push(Clause::Engine(tokens.name()?.to_ascii_lowercase()));
        } else if tokens.eat("WITH SYSTEM VERSIONING") {
            self.all.push(Clause::Versioning(true));
        } else if tokens.eat("PARTITION BY") {
            while !tokens.sees("SELECT") && tokens.group().is_some() {}
        } else if tokens.eat_any(OPTIONS) {
            tokens.eat("=");
            tokens.group()?;
        } else if !tokens.eat_any(HARMLESS) {
            tokens.name().and_then(|_| tokens.expect("="))?;
            tokens.group()?;
        }
        Some(())
    }

    fn alteration(&mut self) -> Option<()> {
        let tokens = &mut self.tokens;
        let clause = if tokens.eat_any(KEEPS_ROWS) {
            tokens.for_each(drop);
            return Some(());
        } else if tokens.eat_any(MOVES_ROWS) {
            tokens.for_each(drop);
            Clause::Rewrite(None)
        } else if tokens.eat("EXCHANGE PARTITION") {
            tokens.name().and_then(|_| tokens.expect("WITH TABLE"))?;
            Clause::Rewrite(Some(tokens.table(self.current)?))
        } else if tokens.sees("ADD SYSTEM VERSIONING, DROP SYSTEM VERSIONING") {
            Clause::Versioning(
                tokens.eat("ADD SYSTEM VERSIONING") || !tokens.eat("DROP SYSTEM VERSIONING"),
            )
        } else if tokens.eat("ADD") {
            tokens.eat("COLUMN");
            let may_exist = tokens.eat("IF NOT EXISTS");
            return if tokens.sees("(") {
                self.elements(may_exist)
            } else {
                self.element(may_exist)
            };
        } else if tokens.sees("CHANGE, MODIFY") {
            let is_renamed = tokens.eat("CHANGE") || !tokens.eat("MODIFY");
            tokens.eat("COLUMN");
            tokens.eat("IF EXISTS");
            let old = if is_renamed { tokens.name() } else { tokens.clone().name() }?;
            let (draft, place, more) = self.column()?;
            self.all.extend([Clause::ChangeColumn(old, draft, place)].into_iter().chain(more));
            return Some(());
        } else if tokens.eat("DROP") {
            return self.removal();
        } else if tokens.eat("RENAME") {
            self.renaming()?
        } else if tokens.eat("ALTER") {
            tokens.eat("COLUMN");
            let name = tokens.name()?;
            tokens.skip_clause().map(|()| Clause::AlterColumn(name))?
        } else if tokens.eat("CONVERT TO") {
            let mut encoding = Encoding::default();
            while encoding.take(tokens) {}
            Clause::ConvertTo(encoding)
        } else {
            return self.option();
        };
        self.all.push(clause);
        Some(())
    }

    fn removal(&mut self) -> Option<()> {
        let tokens = &mut self.tokens;
        let clause: fn(String) -> Clause = if tokens.eat("PRIMARY KEY") {
            self.all.push(Clause::DropIndex(PRIMARY.into()));
            return Some(());
        } else if tokens.eat_any("CHECK, PERIOD FOR, PERIOD IF") {
            return tokens.skip_clause();
        } else if tokens.eat_any("INDEX, KEY") {
            Clause::DropIndex
        } else if tokens.eat("FOREIGN KEY") {
            Clause::DropReference
        } else if tokens.eat("CONSTRAINT") {
            Clause::DropConstraint
        } else {
            tokens.eat("COLUMN");
            Clause::DropColumn
        };
        tokens.eat("IF EXISTS");
        self.all.push(clause(tokens.name()?));
        tokens.eat_any("RESTRICT, CASCADE");
        Some(())
    }

    fn renaming(&mut self) -> Option<Clause> {
        let tokens = &mut self.tokens;
        let clause = if tokens.eat("COLUMN") {
            Clause::RenameColumn
        } else if tokens.eat_any("INDEX, KEY") {
            Clause::RenameIndex
        } else {
            tokens.eat_any("TO, AS, =");
            return tokens.table(self.current).map(Clause::RenameTo);
        };
        tokens.eat("IF EXISTS");
        let old = tokens.name()?;
        tokens.expect("TO")?;
        Some(clause(old, tokens.name()?))
    }
}
