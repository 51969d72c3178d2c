//! Gives a mirror the columns of its table. Each function here changes a [`Shape`], and gives the
//! operations that change the mirror alike. Columns are matched by attnum.

use sillage_proto::{
    Result, excerpt, limits,
    name::{TableName, matches},
    types::{Collation, ENUM_NOTE, Variant},
    v1::{alter_table::Action, operation::Kind, *},
};

use crate::{
    catalog::{Attribute, Entry},
    error::needs_recopy,
    stored::{Attnum, Mirrored, Shape},
    types::{self, is_integer, widens},
};

/// What comes after the change of columns.
#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    /// The stream, so the rows must be right as they are.
    Stream,
    /// A comparison with a fresh copy, which mends any row. [`tighten`] follows that.
    Comparison,
}

fn alter(shape: &Shape, action: Action) -> Operation {
    let alter =
        AlterTable { table: shape.mirror.clone(), action: Some(action), ..Default::default() };
    Operation { kind: Some(Kind::AlterTable(alter)) }
}

fn column_for(shape: &Shape, attribute: &Attribute) -> Column {
    let (of, is_key) = (attribute.of.ours, shape.key.contains(&attribute.field.attnum));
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

/// The shape of a new mirror, and what creates that.
pub fn create(name: &TableName, entry: &Entry, excluded: &[String]) -> (Shape, Vec<Operation>) {
    let mut shape = Shape { mirror: name.to_string(), key: entry.key.clone(), ..Shape::default() };
    for attribute in entry.sent() {
        if !excluded.contains(&attribute.field.name) {
            let column = column_for(&shape, &attribute);
            shape.columns.push(Mirrored { attnum: attribute.field.attnum, column, widest: 0 });
        }
        shape.fields.push(attribute.field);
    }
    shape.record(entry);
    let key = entry.key.iter().filter_map(|&attnum| entry.attribute(attnum));
    let table = CreateTable {
        table: shape.mirror.clone(),
        columns: shape.columns.iter().map(|own| own.column.clone()).collect(),
        primary_key: key.map(|own| own.field.name.clone()).collect(),
        ..Default::default()
    };
    let schema = CreateSchema { name: name.schema.clone(), if_not_exists: true };
    let kinds = [Kind::CreateSchema(schema), Kind::CreateTable(table)];
    (shape, kinds.map(|kind| Operation { kind: Some(kind) }).into())
}

impl Shape {
    /// Notes that the mirror has caught up with all that `entry` says.
    pub fn record(&mut self, entry: &Entry) {
        (self.oid, self.membership) = (entry.oid, entry.membership);
        (self.files, self.touched) = (entry.files(), entry.touched());
        self.last_attnum = entry.attributes.last().map_or(0, |last| last.field.attnum);
    }

    /// Whether rows have been written anew, or truncated, since then.
    pub fn is_rewritten(&self, entry: &Entry) -> bool {
        let node = |table| self.files.iter().find(|file| file.table == table).map(|file| file.node);
        entry
            .leaves
            .iter()
            .any(|leaf| node(leaf.file.table).is_some_and(|old| old != leaf.file.node))
    }

    /// Whether the table still has the mirror's key. Rows can always be found by all their values.
    pub fn keeps_key(&self, entry: &Entry) -> bool {
        let sorted = |key: &[Attnum]| std::collections::BTreeSet::from_iter(key.to_vec());
        match self.key.is_empty() {
            true => entry.key.is_empty() || entry.leaves_without(&[]).is_empty(),
            false => sorted(&self.key) == sorted(&entry.key),
        }
    }

    /// Whether a comparison can bring the mirror to `entry`, which takes the same key in the same
    /// form.
    pub fn can_become(&self, entry: &Entry) -> bool {
        let sent = entry.sent();
        let now = |own: &Mirrored| sent.iter().find(|new| new.field.attnum == own.attnum);
        let keeps_form = |own: &Mirrored| {
            let is_kept =
                |new| holds_key(own.column.column_type(), column_for(self, new).column_type());
            now(own).is_some_and(is_kept)
        };
        let mut keys = self.columns.iter().filter(|own| self.key.contains(&own.attnum));
        self.keeps_key(entry)
            && keys.all(keeps_form)
            && self.columns.iter().any(|own| now(own).is_some())
    }

    /// Takes another table for this one. Its columns can only be matched by name.
    pub fn adopt(&mut self, entry: &Entry) {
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

    /// The names that `entry` has for the columns that have been left out.
    pub fn left_out(&self, now: &[Attribute]) -> Vec<String> {
        let is_left_out = |attnum| {
            self.fields.iter().any(|old| old.attnum == attnum)
                && self.columns.iter().all(|own| own.attnum != attnum)
        };
        let left_out = now.iter().filter(|own| is_left_out(own.field.attnum));
        left_out.map(|own| own.field.name.clone()).collect()
    }
}

/// Whether keys of one type are keys of another, written alike.
fn holds_key(from: ColumnType, to: ColumnType) -> bool {
    let keeps_scale = to.scale.is_none() || from.scale == to.scale;
    (from.kind() == to.kind() && keeps_scale) || (is_integer(from) && is_integer(to))
}

/// The places of the columns that must be emptied before a comparison, as their values would have
/// another form in their new types. One that is merely narrower keeps its values until [`tighten`].
pub fn emptied(shape: &Shape, sent: &[Attribute]) -> Vec<usize> {
    let is_emptied = |own: &Mirrored| {
        sent.iter().find(|new| new.field.attnum == own.attnum).is_some_and(|new| {
            let (from, to) = (own.column.column_type(), column_for(shape, new).column_type());
            !holds_key(from, to) && (from.kind() != to.kind() || widens(from, to))
        })
    };
    (0..shape.columns.len()).filter(|&place| is_emptied(&shape.columns[place])).collect()
}

/// Follows the table to the moment at which the stream's rows have the columns `sent`.
pub fn reshape(
    shape: &mut Shape,
    entry: &Entry,
    sent: &[Attribute],
    excluded: &[String],
    then: Then,
) -> Result<Vec<Operation>> {
    let left_out = shape.left_out(sent);
    let is_kept = |name| !excluded.contains(name) && !left_out.contains(name);
    let kept: Vec<_> = sent.iter().filter(|own| is_kept(&own.field.name)).collect();
    let wanted = |attnum| kept.iter().copied().find(|own| own.field.attnum == attnum);
    if shape.key.iter().any(|&attnum| wanted(attnum).is_none()) {
        return Err(needs_recopy(format!("{} has lost a column of its key", shape.mirror)));
    }

    let is_lost = |own: &mut Mirrored| wanted(own.attnum).is_none();
    let lost: Vec<_> = shape.columns.extract_if(.., is_lost).map(|own| own.column.name).collect();
    let mut actions: Vec<_> = lost.iter().cloned().map(Action::DropColumn).collect();
    rename(shape, &kept, &mut actions);
    for new in &kept {
        match shape.columns.iter().position(|own| own.attnum == new.field.attnum) {
            Some(place) => actions.extend(retype(shape, place, new, then)?),
            None => {
                // Rows that were sent since the swap have been taken for the old column's.
                shape.doubted |= lost.contains(&new.field.name);
                actions.push(add(shape, entry, new, then)?);
            }
        }
    }
    shape.fields = sent.iter().map(|own| own.field.clone()).collect();
    shape.last_attnum = shape.fields.iter().map(|own| own.attnum).fold(shape.last_attnum, i32::max);
    Ok(actions.into_iter().map(|action| alter(shape, action)).collect())
}

fn rename(shape: &mut Shape, kept: &[&Attribute], actions: &mut Vec<Action>) {
    let mut set = |own: &mut Mirrored, name: String| {
        let column = std::mem::replace(&mut own.column.name, name.clone());
        actions.push(Action::RenameColumn(RenameColumn { column, name }));
    };
    for new in kept.iter().map(|own| &own.field) {
        let is_renamed = |own: &Mirrored| own.attnum == new.attnum && own.column.name != new.name;
        let Some(place) = shape.columns.iter().position(is_renamed) else { continue };
        // Names can go round in a ring, so one that is still in use is moved aside.
        let is_in_way =
            |own: &&mut Mirrored| own.attnum != new.attnum && matches(&own.column.name, &new.name);
        if let Some(other) = shape.columns.iter_mut().find(is_in_way) {
            set(other, format!("sillage_renamed_{}", other.attnum));
        }
        set(&mut shape.columns[place], new.name.clone());
    }
}

fn retype(shape: &mut Shape, place: usize, new: &Attribute, then: Then) -> Result<Option<Action>> {
    let mut wanted = column_for(shape, new);
    let (from, to) = (shape.columns[place].column.column_type(), wanted.column_type());
    let is_key = shape.key.contains(&new.field.attnum);
    if !widens(from, to) || (is_key && !holds_key(from, to)) {
        if then == Then::Stream {
            let (column, table, of) = (excerpt(&wanted.name), &shape.mirror, wanted.source_name());
            let of = of.trim_start_matches("postgres:");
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
    Ok(redefine(&mut shape.columns[place].column, wanted))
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

fn add(shape: &mut Shape, entry: &Entry, new: &Attribute, then: Then) -> Result<Action> {
    let mut column = column_for(shape, new);
    let was_computed = new.field.attnum <= shape.last_attnum;
    let is_unknown =
        was_computed || (new.fill.is_none() && new.has_default && shape.is_rewritten(entry));
    if is_unknown && then == Then::Stream {
        let (column, table) = (excerpt(&column.name), &shape.mirror);
        return Err(needs_recopy(format!(
            "the new column {column} of {table} has values that the stream does not carry"
        )));
    }
    match fill(&column, new) {
        Some(value) => column.default_expression = literal(&value),
        None => shape.doubted |= new.fill.is_some(),
    }
    column.not_null &= !column.default_expression.is_empty();
    let widest = column.default_expression.len() as u64;
    shape.columns.push(Mirrored { attnum: new.field.attnum, column: column.clone(), widest });
    Ok(Action::AddColumn(column))
}

/// What old rows get in a new column, unless only PostgreSQL can write that.
pub fn fill(column: &Column, new: &Attribute) -> Option<Value> {
    let mut value = types::value(column, new.fill.as_ref()?.as_bytes()).ok()?;
    column.column_type().admit(&mut value).ok()?;
    (literal(&value).len() < limits::STORED_SQL_BYTES / 2).then_some(value)
}

fn literal(value: &Value) -> String {
    format!("'{}'", value.to_string().replace('\'', "''"))
}

/// Lets a column take the NULL that the stream has for it.
pub fn allow_null(shape: &mut Shape, place: usize) -> Option<Operation> {
    let column = &mut shape.columns.get_mut(place)?.column;
    let action = redefine(column, Column { not_null: false, ..column.clone() })?;
    Some(alter(shape, action))
}

/// Gives back the limits that were lifted for a comparison, now that the rows meet them.
pub fn tighten(shape: &mut Shape, entry: &Entry) -> Vec<Operation> {
    let mut operations = Vec::new();
    for place in 0..shape.columns.len() {
        let Some(attribute) = entry.attribute(shape.columns[place].attnum) else { continue };
        let wanted = column_for(shape, attribute);
        let action = redefine(&mut shape.columns[place].column, wanted);
        operations.extend(action.map(|action| alter(shape, action)));
    }
    operations
}
