//! What a script knows of the database: its tables, and none of their rows.
//!
//! A table forms a family with its partitions or its heirs. A family has one list of columns, and
//! one session at a time uses it, so the application never waits for itself.

use super::{dice::Dice, types::Type};

/// Every value of the excluded column starts with this.
pub const MARK: &str = "SECRET";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Plain,
    /// No two rows share a value, so it can become a key.
    Unique,
    /// Chooses the partition.
    Part,
    Excluded,
    /// Numbers the events of the outbox.
    Event,
    /// Computed from the column with the id `from`.
    Generated {
        from: u32,
        is_virtual: bool,
    },
}

#[derive(Clone, PartialEq)]
pub struct Column {
    pub id: u32,
    /// As SQL writes it.
    pub name: String,
    pub of: Type,
    pub role: Role,
    pub not_null: bool,
}

impl Column {
    pub fn new(dice: &mut Dice, of: Type, role: Role) -> Column {
        let not_null = matches!(role, Role::Unique | Role::Part | Role::Event);
        Column { id: dice.number(), name: Column::fresh_name(dice), of, role, not_null }
    }

    pub fn fresh_name(dice: &mut Dice) -> String {
        if dice.one_in(8) { format!("\"{}\"", dice.name("Odd. c")) } else { dice.name("c") }
    }

    pub fn definition(&self) -> String {
        format!("{} {}{}", self.name, self.of.sql(), if self.not_null { " NOT NULL" } else { "" })
    }

    pub fn is_generated(&self) -> bool {
        matches!(self.role, Role::Generated { .. })
    }

    pub fn is_virtual(&self) -> bool {
        matches!(self.role, Role::Generated { is_virtual: true, .. })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Identity {
    Default,
    Full,
    Nothing,
    /// A unique index of the column with this id.
    Index(u32),
}

#[derive(Clone)]
pub struct Table {
    pub id: u32,
    pub name: String,
    /// The oldest first.
    pub former_names: Vec<String>,
    /// Whether the first copy had it, and its mirror has had no cause to follow another table.
    pub keeps_mirror: bool,
    /// The ids of the columns of its primary key.
    pub key: Vec<u32>,
    pub identity: Identity,
    /// What all its rows have in the column that chooses the partition.
    pub part: u32,
}

impl Table {
    pub fn new(dice: &mut Dice) -> Table {
        let id = dice.number();
        Table {
            id,
            name: format!("t{id}"),
            former_names: Vec::new(),
            keeps_mirror: false,
            key: Vec::new(),
            identity: Identity::Default,
            part: id,
        }
    }

    pub fn rename(&mut self, name: String) -> String {
        let statement = format!("ALTER TABLE {} RENAME TO {name}", self.name);
        self.former_names.push(std::mem::replace(&mut self.name, name));
        statement
    }

    pub fn set_full(&mut self) -> String {
        self.identity = Identity::Full;
        format!("ALTER TABLE {} REPLICA IDENTITY FULL", self.name)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Plain,
    Outbox,
    /// It has the excluded column. A source that sleeps through both a swap and a move, which is
    /// a new name for the table or another column's name for that one, has no trace of it left.
    /// So each rules out the other.
    Private {
        can_swap: bool,
        can_move: bool,
    },
}

#[derive(Clone)]
pub struct Family {
    pub columns: Vec<Column>,
    /// The root first.
    pub tables: Vec<Table>,
    pub is_partitioned: bool,
    pub purpose: Purpose,
    /// Whether the step that is being made uses it.
    pub is_busy: bool,
    /// Whether a transaction that stays open has written it.
    pub is_held: bool,
}

impl Family {
    pub fn of(table: Table, columns: Vec<Column>) -> Family {
        let (tables, purpose) = (vec![table], Purpose::Plain);
        Family { columns, tables, is_partitioned: false, purpose, is_busy: true, is_held: false }
    }

    pub fn root(&self) -> &str {
        &self.tables[0].name
    }

    /// The tables that hold rows.
    pub fn leaves(&self) -> &[Table] {
        &self.tables[usize::from(self.is_partitioned)..]
    }

    pub fn is_lone(&self) -> bool {
        !self.is_partitioned && self.tables.len() == 1
    }

    pub fn is_private(&self) -> bool {
        matches!(self.purpose, Purpose::Private { .. })
    }

    /// Notes a move of the excluded column, unless it may have none.
    pub fn allow_move(&mut self) -> Option<()> {
        let Purpose::Private { can_swap, can_move } = &mut self.purpose else { return Some(()) };
        *can_swap = false;
        can_move.then_some(())
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(move |column| column.role == role)
    }

    pub fn writable(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !column.is_generated())
    }

    pub fn writable_names(&self) -> String {
        Vec::from_iter(self.writable().map(|column| &*column.name)).join(", ")
    }

    pub fn names_of(&self, ids: &[u32]) -> String {
        let name = |id: &u32| &*self.columns.iter().find(|column| column.id == *id).unwrap().name;
        Vec::from_iter(ids.iter().map(name)).join(", ")
    }

    /// Whether PostgreSQL would let a publication have the table's updates.
    pub fn has_identity(&self, table: &Table) -> bool {
        match table.identity {
            Identity::Default => !table.key.is_empty(),
            Identity::Full => !self.columns.iter().any(Column::is_virtual),
            Identity::Nothing => false,
            Identity::Index(_) => true,
        }
    }
}

#[derive(Clone)]
pub struct Schema {
    pub families: Vec<Family>,
    /// The labels that `mood` began with, as they are now called.
    pub labels: [String; 3],
    /// Whether `pair` has the fields `b` and `c`.
    pub fields: [bool; 2],
    pub has_virtual_columns: bool,
}

impl Schema {
    /// As the prelude leaves it.
    pub fn new(has_virtual_columns: bool) -> Schema {
        let labels = ["sad", "calm", "glad"].map(String::from);
        Schema { families: Vec::new(), labels, fields: [true, false], has_virtual_columns }
    }

    /// The places of the families that no open transaction holds.
    pub fn free(&self) -> impl Iterator<Item = usize> {
        (0..self.families.len()).filter(|&at| !self.families[at].is_held)
    }
}
