//! Schema evolution: keeps a mirror's columns equal to its table's. Columns are matched by attnum.
//! The functions here update a [`TrackedTable`], and return the operations that change the mirror
//! in the same way.

use sillage_proto::{
    Result, excerpt, limits,
    name::{TableName, matches},
    types::{Collation, ENUM_NOTE, Variant},
    v1::{alter_table::Action, operation::Kind, *},
};

use super::{
    catalog::{Attribute, CatalogEntry},
    error::needs_recopy,
    stored::{Attnum, File, MirrorColumn, TrackedTable},
    types::{self, is_integer, widens},
};

/// What follows a change of columns.
#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    /// The stream, so the mirror's rows must already be right after the change.
    Stream,
    /// A comparison with a fresh snapshot, which repairs any row. [`tighten`] follows that.
    Comparison,
}

fn alter(tracked: &TrackedTable, action: Action) -> Operation {
    let alter =
        AlterTable { table: tracked.mirror.clone(), action: Some(action), ..Default::default() };
    Operation { kind: Some(Kind::AlterTable(alter)) }
}

fn column_for(tracked: &TrackedTable, attribute: &Attribute) -> Column {
    let (of, is_key) = (attribute.of.ours, tracked.key.contains(&attribute.field.attnum));
    let of = if is_key && of.kind() == TypeKind::Json { TypeKind::Text.into() } else { of };
    let mut column = Column {
        not_null: attribute.not_null || is_key,
        source_type: attribute.of.theirs.clone(),
        ..Column::new(&attribute.field.name, of)
    };
    column.source_type += match (column.column_type().variant, attribute.collation) {
        _ if attribute.of.is_enum => ENUM_NOTE,
        // Such a type is never ordered here.
        (Variant::Foreign(_), Collation::Locale) => "",
        (_, collation) => collation.note(),
    };
    column
}

/// The state of a new mirror, and the operations that create it.
pub fn create(
    name: &TableName,
    entry: &CatalogEntry,
    excluded: &[String],
) -> (TrackedTable, Vec<Operation>) {
    let (mirror, key) = (name.to_string(), entry.key.clone());
    let mut tracked = TrackedTable { mirror, key, ..TrackedTable::default() };
    for attribute in entry.sent() {
        if !excluded.contains(&attribute.field.name) {
            let (attnum, column) = (attribute.field.attnum, column_for(&tracked, &attribute));
            tracked.columns.push(MirrorColumn { attnum, column, widest: 0 });
        }
        tracked.fields.push(attribute.field);
    }
    tracked.record(entry);
    let key = entry.key.iter().filter_map(|&attnum| entry.attribute(attnum));
    let table = CreateTable {
        table: tracked.mirror.clone(),
        columns: tracked.columns.iter().map(|own| own.column.clone()).collect(),
        primary_key: key.map(|own| own.field.name.clone()).collect(),
        ..Default::default()
    };
    let schema = CreateSchema { name: name.schema.clone(), if_not_exists: true };
    let kinds = [Kind::CreateSchema(schema), Kind::CreateTable(table)];
    (tracked, kinds.map(|kind| Operation { kind: Some(kind) }).into())
}

impl TrackedTable {
    /// Records that the mirror has caught up with `entry`.
    pub fn record(&mut self, entry: &CatalogEntry) {
        (self.oid, self.membership) = (entry.oid, entry.membership);
        (self.files, self.touched) = (entry.files(), entry.touched());
        self.last_attnum = entry.attributes.last().map_or(0, |last| last.field.attnum);
    }

    /// Whether the table has been rewritten or truncated since the last [`TrackedTable::record`].
    pub fn is_rewritten(&self, entry: &CatalogEntry) -> bool {
        let node = |table| self.files.iter().find(|file| file.table == table).map(|file| file.node);
        let is_new = |file: &File| node(file.table).is_some_and(|old| old != file.node);
        entry.leaves.iter().any(|leaf| is_new(&leaf.file))
    }

    /// Whether the table still has the mirror's key. Rows can always be found by all their values.
    pub fn keeps_key(&self, entry: &CatalogEntry) -> bool {
        let sorted = |key: &[Attnum]| std::collections::BTreeSet::from_iter(key.to_vec());
        match self.key.is_empty() {
            true => entry.key.is_empty() || entry.leaves_without(&[]).is_empty(),
            false => sorted(&self.key) == sorted(&entry.key),
        }
    }

    /// Whether a comparison can bring the mirror to `entry`. That needs the same key, with its
    /// values in the same form.
    pub fn can_become(&self, entry: &CatalogEntry) -> bool {
        let sent = entry.sent();
        let now = |own: &MirrorColumn| sent.iter().find(|new| new.field.attnum == own.attnum);
        let keeps_form = |own: &MirrorColumn| {
            let is_kept =
                |new| holds_key(own.column.column_type(), column_for(self, new).column_type());
            now(own).is_some_and(is_kept)
        };
        let mut keys = self.columns.iter().filter(|own| self.key.contains(&own.attnum));
        self.keeps_key(entry)
            && keys.all(keeps_form)
            && self.columns.iter().any(|own| now(own).is_some())
    }

    /// Makes this mirror follow another table. The columns can then only be matched by name.
    pub fn adopt(&mut self, entry: &CatalogEntry) {
        let (fields, sent) = (self.fields.clone(), entry.sent());
        let renumber = |attnum: &mut Attnum| {
            let name = fields.iter().find(|old| old.attnum == *attnum).map(|old| &old.name);
            let new = sent.iter().find(|new| Some(&new.field.name) == name);
            *attnum = new.map_or(-attnum.abs(), |new| new.field.attnum);
        };
        self.fields.iter_mut().for_each(|field| renumber(&mut field.attnum));
        self.columns.iter_mut().for_each(|own| renumber(&mut own.attnum));
        self.key.iter_mut().for_each(renumber);
    }

    /// The current names, among `now`, of the columns that the mirror has been excluding.
    pub fn left_out(&self, now: &[Attribute]) -> Vec<String> {
        let is_left_out = |attnum| {
            self.fields.iter().any(|old| old.attnum == attnum)
                && self.columns.iter().all(|own| own.attnum != attnum)
        };
        let left_out = now.iter().filter(|own| is_left_out(own.field.attnum));
        left_out.map(|own| own.field.name.clone()).collect()
    }
}

/// Whether a key value of type `from` is written the same way in type `to`.
fn holds_key(from: ColumnType, to: ColumnType) -> bool {
    let keeps_scale = to.scale.is_none() || from.scale == to.scale;
    (from.kind() == to.kind() && keeps_scale) || (is_integer(from) && is_integer(to))
}

/// The indexes of the columns that must be set to NULL before a comparison, as their values would
/// have another form in the new type. A column that only got narrower keeps its values until
/// [`tighten`].
pub fn emptied(tracked: &TrackedTable, sent: &[Attribute]) -> Vec<usize> {
    let is_emptied = |own: &MirrorColumn| {
        sent.iter().find(|new| new.field.attnum == own.attnum).is_some_and(|new| {
            let (from, to) = (own.column.column_type(), column_for(tracked, new).column_type());
            !holds_key(from, to) && (from.kind() != to.kind() || widens(from, to))
        })
    };
    (0..tracked.columns.len()).filter(|&index| is_emptied(&tracked.columns[index])).collect()
}

/// Changes the mirror to match the moment at which the stream's rows have the columns `sent`.
pub fn evolve(
    tracked: &mut TrackedTable,
    entry: &CatalogEntry,
    sent: &[Attribute],
    excluded: &[String],
    next: Next,
) -> Result<Vec<Operation>> {
    let left_out = tracked.left_out(sent);
    let is_kept = |name| !excluded.contains(name) && !left_out.contains(name);
    let kept: Vec<_> = sent.iter().filter(|own| is_kept(&own.field.name)).collect();
    let wanted = |attnum| kept.iter().copied().find(|own| own.field.attnum == attnum);
    if tracked.key.iter().any(|&attnum| wanted(attnum).is_none()) {
        return Err(needs_recopy(format!("{} has lost a column of its key", tracked.mirror)));
    }

    let is_lost = |own: &mut MirrorColumn| wanted(own.attnum).is_none();
    let lost: Vec<_> = tracked.columns.extract_if(.., is_lost).map(|own| own.column.name).collect();
    let mut actions: Vec<_> = lost.iter().cloned().map(Action::DropColumn).collect();
    rename(tracked, &kept, &mut actions);
    for new in &kept {
        match tracked.columns.iter().position(|own| own.attnum == new.field.attnum) {
            Some(index) => actions.extend(retype(tracked, index, new, next)?),
            None => {
                // Rows that were sent since the swap have been taken for the old column's.
                tracked.is_suspect |= lost.contains(&new.field.name);
                actions.push(add(tracked, entry, new, next)?);
            }
        }
    }
    tracked.fields = sent.iter().map(|own| own.field.clone()).collect();
    tracked.last_attnum =
        tracked.fields.iter().map(|own| own.attnum).fold(tracked.last_attnum, i32::max);
    Ok(actions.into_iter().map(|action| alter(tracked, action)).collect())
}

fn rename(tracked: &mut TrackedTable, kept: &[&Attribute], actions: &mut Vec<Action>) {
    let mut set = |own: &mut MirrorColumn, name: String| {
        let column = std::mem::replace(&mut own.column.name, name.clone());
        actions.push(Action::RenameColumn(RenameColumn { column, name }));
    };
    for new in kept.iter().map(|own| &own.field) {
        let is_renamed =
            |own: &MirrorColumn| own.attnum == new.attnum && own.column.name != new.name;
        let Some(index) = tracked.columns.iter().position(is_renamed) else { continue };
        // Renames can form a cycle, so a name that is still in use is moved aside.
        let is_in_way = |own: &&mut MirrorColumn| {
            own.attnum != new.attnum && matches(&own.column.name, &new.name)
        };
        if let Some(other) = tracked.columns.iter_mut().find(is_in_way) {
            set(other, format!("sillage_renamed_{}", other.attnum));
        }
        set(&mut tracked.columns[index], new.name.clone());
    }
}

fn retype(
    tracked: &mut TrackedTable,
    index: usize,
    new: &Attribute,
    next: Next,
) -> Result<Option<Action>> {
    let mut wanted = column_for(tracked, new);
    let (from, to) = (tracked.columns[index].column.column_type(), wanted.column_type());
    let is_key = tracked.key.contains(&new.field.attnum);
    if !widens(from, to) || (is_key && !holds_key(from, to)) {
        if next == Next::Stream {
            let (column, table) = (excerpt(&wanted.name), &tracked.mirror);
            let of = wanted.source_name().trim_start_matches("postgres:");
            return Err(needs_recopy(format!(
                "the column {column} of {table} has become {of}, and the stream does not \
                 carry its new values"
            )));
        }
        if is_integer(from) && is_integer(to) {
            wanted.r#type = Some(from);
        } else if from.kind() == to.kind() {
            wanted.r#type = Some(to.kind().into());
        }
    }
    Ok(redefine(&mut tracked.columns[index].column, wanted))
}

/// NOT NULL is never set here, as the catalog can be ahead of the rows.
fn redefine(column: &mut Column, wanted: Column) -> Option<Action> {
    let is_retyped = (column.r#type, &column.source_type) != (wanted.r#type, &wanted.source_type);
    let is_loosened = column.not_null && !wanted.not_null;
    let alter = AlterColumn {
        column: column.name.clone(),
        r#type: wanted.r#type.filter(|_| is_retyped),
        not_null: is_loosened.then_some(false),
        default_expression: (is_retyped && !column.default_expression.is_empty()).then(String::new),
        source_type: is_retyped.then(|| wanted.source_type.clone()),
        ..Default::default()
    };
    if is_retyped {
        column.default_expression.clear();
    }
    (column.r#type, column.source_type) = (wanted.r#type, wanted.source_type);
    column.not_null &= wanted.not_null;
    (is_retyped || is_loosened).then_some(Action::AlterColumn(alter))
}

fn add(
    tracked: &mut TrackedTable,
    entry: &CatalogEntry,
    new: &Attribute,
    next: Next,
) -> Result<Action> {
    let mut column = column_for(tracked, new);
    let was_computed = new.field.attnum <= tracked.last_attnum;
    let is_unknown =
        was_computed || (new.fill.is_none() && new.has_default && tracked.is_rewritten(entry));
    if is_unknown && next == Next::Stream {
        let (column, table) = (excerpt(&column.name), &tracked.mirror);
        return Err(needs_recopy(format!(
            "the new column {column} of {table} has values that the stream does not carry"
        )));
    }
    match fill(&column, new) {
        Some(value) => column.default_expression = literal(&value),
        None => tracked.is_suspect |= new.fill.is_some(),
    }
    column.not_null &= !column.default_expression.is_empty();
    let widest = column.default_expression.len() as u64;
    tracked.columns.push(MirrorColumn { attnum: new.field.attnum, column: column.clone(), widest });
    Ok(Action::AddColumn(column))
}

/// The value that existing rows get in a new column. `None` if there is none, or if it cannot be
/// written as a default here.
pub fn fill(column: &Column, new: &Attribute) -> Option<Value> {
    let mut value = types::value(column, new.fill.as_ref()?.as_bytes()).ok()?;
    column.column_type().admit(&mut value).ok()?;
    (literal(&value).len() < limits::STORED_SQL_BYTES / 2).then_some(value)
}

fn literal(value: &Value) -> String {
    format!("'{}'", value.to_string().replace('\'', "''"))
}

/// Drops the NOT NULL of a mirror's column.
pub fn allow_null(tracked: &mut TrackedTable, index: usize) -> Option<Operation> {
    let column = &mut tracked.columns.get_mut(index)?.column;
    let action = redefine(column, Column { not_null: false, ..column.clone() })?;
    Some(alter(tracked, action))
}

/// Restores the type limits that were lifted for a comparison, now that the rows meet them.
pub fn tighten(tracked: &mut TrackedTable, entry: &CatalogEntry) -> Vec<Operation> {
    let mut operations = Vec::new();
    for index in 0..tracked.columns.len() {
        let Some(attribute) = entry.attribute(tracked.columns[index].attnum) else { continue };
        let wanted = column_for(tracked, attribute);
        let action = redefine(&mut tracked.columns[index].column, wanted);
        operations.extend(action.map(|action| alter(tracked, action)));
    }
    operations
}
