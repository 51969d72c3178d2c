//! Schema evolution: keeps a mirror's columns and key equal to its table's.
//!
//! Columns are matched by id, and those that are left over by name. A value is never converted or
//! cleared here. Where the mirror's values may now be wrong they stay as they are, and a heal replaces
//! each with the real one.

use sillage_connector::string_literal;
use sillage_proto::{
    excerpt, limits,
    name::{TableName, matches},
    types::Variant,
    v1::{alter_table::Action, operation::Kind, *},
};

use super::secrets::Rules;
use crate::{
    stored::{Field, LeftOut, MirrorColumn, Record},
    upstream::{Shape, UpstreamColumn},
};

/// How a mirror changes with its table.
#[derive(Default)]
pub struct Evolution {
    pub operations: Vec<Operation>,
    /// Why the mirror's rows may now be wrong, if they may.
    pub heal: Option<String>,
    /// Whether some values no longer have their column's type.
    pub is_mistyped: bool,
    /// Whether the key, or the order of its values, has changed.
    pub is_rekeyed: bool,
}

impl Evolution {
    fn alter(&mut self, record: &Record, action: Action) {
        self.operations.push(alteration(record, action));
    }

    fn doubt(&mut self, column: &str, what: &str) {
        self.heal.get_or_insert_with(|| format!("its column {} {what}", excerpt(column)));
    }
}

fn alteration(record: &Record, action: Action) -> Operation {
    let alter =
        AlterTable { table: record.mirror.clone(), action: Some(action), ..Default::default() };
    Operation { kind: Some(Kind::AlterTable(alter)) }
}

/// A table's columns, each with what is decided of it.
struct Wanted<'a> {
    fields: Vec<Field>,
    /// The id that each field has had in the record.
    old_ids: Vec<Option<i32>>,
    /// The mirrored columns, with their places in `fields`.
    columns: Vec<(usize, MirrorColumn, &'a UpstreamColumn)>,
    key: Vec<i32>,
}

fn wanted<'a>(old: &Record, shape: &'a Shape, rules: &Rules) -> Result<Wanted<'a>, String> {
    let fields = || shape.columns.iter().map(|own| &own.field);
    let is_kept = |id| old.id == shape.id && fields().any(|field| field.id == id);
    let was = |field: &Field| {
        let namesake = || old.fields.iter().find(|was| was.name == field.name && !is_kept(was.id));
        old.field(field.id).filter(|_| old.id == shape.id).or_else(namesake)
    };
    let before = Vec::from_iter(fields().map(was));
    let has_lost = old.fields.iter().any(|was| was.is_secret() && !before.contains(&Some(was)));
    let fields = rules.apply(shape, &before, has_lost);

    let is_mirrored = |id: &i32| fields.iter().any(|own| own.id == *id && own.left_out == 0);
    let key = if shape.key.iter().all(is_mirrored) { shape.key.clone() } else { Vec::new() };
    let mut columns = Vec::new();
    for (n, own) in shape.columns.iter().enumerate().filter(|(_, own)| is_mirrored(&own.field.id)) {
        let (id, mut column) = (own.field.id, own.column.clone());
        if key.contains(&id) && column.column_type().kind() == TypeKind::Json {
            column.r#type = Some(TypeKind::Text.into());
        }
        column.not_null |= key.contains(&id);
        columns.push((n, MirrorColumn { id, column }, own));
    }
    if columns.is_empty() {
        return Err("it has no column to mirror; give it one, or leave it out".into());
    }
    let old_ids = before.iter().map(|was| was.map(|was| was.id)).collect();
    Ok(Wanted { fields, old_ids, columns, key })
}

fn last_field(fields: &[Field], earlier: i32) -> i32 {
    fields.iter().map(|field| field.id).fold(earlier, i32::max)
}

fn key_names(record: &Record) -> Vec<String> {
    record.key_places().map(|place| record.columns[place].column.name.clone()).collect()
}

/// The record of a new mirror, and the operations that create it.
pub fn create(
    name: &TableName,
    shape: &Shape,
    rules: &Rules,
) -> Result<(Record, Vec<Operation>), String> {
    let Wanted { fields, columns, key, .. } = wanted(&Record::default(), shape, rules)?;
    let record = Record {
        mirror: name.to_string(),
        id: shape.id,
        last_field: last_field(&fields, 0),
        fields,
        columns: columns.into_iter().map(|(_, own, _)| own).collect(),
        key,
        ..Record::default()
    };
    let table = CreateTable {
        table: record.mirror.clone(),
        columns: record.columns.iter().map(|own| own.column.clone()).collect(),
        primary_key: key_names(&record),
        ..Default::default()
    };
    let schema = CreateSchema { name: name.schema.clone(), if_not_exists: true };
    let kinds = [Kind::CreateSchema(schema), Kind::CreateTable(table)];
    Ok((record, kinds.map(|kind| Operation { kind: Some(kind) }).into()))
}

/// Whether each value of the type `from` is, as it stands, a value of the type `to`.
fn keeps_values(from: ColumnType, to: ColumnType) -> bool {
    use TypeKind::*;
    let within = |old: Option<u32>, new: Option<u32>| {
        new.is_none() || old.is_some_and(|old| Some(old) <= new)
    };
    match (from.kind(), to.kind()) {
        (Int16, Int32 | Int64) | (Int32, Int64) => true,
        (Decimal, Decimal) => {
            to.precision.is_none()
                || (from.scale == to.scale && within(from.precision, to.precision))
        }
        (old, new) => old == new && within(from.max_length, to.max_length),
    }
}

/// Changes a mirror, and its record, to have the columns and the key of `shape`.
pub fn evolve(record: &mut Record, shape: &Shape, rules: &Rules) -> Result<Evolution, String> {
    let (wanted, mut evolution) = (wanted(record, shape, rules)?, Evolution::default());
    let old = record.clone();
    let was = |n: usize| old.columns.iter().find(|own| Some(own.id) == wanted.old_ids[n]);
    let is_intact = |n: usize, new: &MirrorColumn| {
        was(n).is_some_and(|was| keeps_values(was.column.column_type(), new.column.column_type()))
    };
    // A column that is lost gets an id that no field has.
    let renumber = |id: i32| {
        let kept = wanted.columns.iter().find(|(n, ..)| wanted.old_ids[*n] == Some(id));
        kept.map_or(-1 - id.abs(), |(_, new, _)| new.id)
    };
    record.columns.iter_mut().for_each(|own| own.id = renumber(own.id));
    record.key.iter_mut().for_each(|id| *id = renumber(*id));

    let mut new_key = wanted.columns.iter().filter(|(_, new, _)| wanted.key.contains(&new.id));
    let has_key_values = new_key.all(|(n, new, _)| is_intact(*n, new));
    let is_same_key =
        record.key.len() == wanted.key.len() && record.key.iter().all(|id| wanted.key.contains(id));
    if !has_key_values {
        let truncate = Kind::Truncate(Truncate { table: record.mirror.clone() });
        evolution.operations.push(Operation { kind: Some(truncate) });
        if !record.key.is_empty() {
            rekey(record, Vec::new(), &mut evolution);
        }
    } else if !is_same_key {
        rekey(record, wanted.key.clone(), &mut evolution);
    }

    let last = drop_lost(record, &mut evolution);
    for (n, new, upstream) in &wanted.columns {
        let field = &wanted.fields[*n];
        let before = wanted.old_ids[*n].and_then(|id| old.field(id));
        let Some(place) = record.columns.iter().position(|own| own.id == new.id) else { continue };
        rename(record, place, &field.name, &mut evolution);
        retype(record, place, &new.column, &mut evolution);
        if before.is_some_and(|was| was.id != upstream.field.id) {
            evolution.doubt(&field.name, "has been replaced");
        } else if before.is_some_and(|was| was.form != 0 && was.form != field.form) {
            evolution.doubt(&field.name, "has another type");
        }
    }
    for (n, new, upstream) in wanted.columns.iter().filter(|(n, ..)| was(*n).is_none()) {
        if wanted.old_ids[*n].is_some() || new.id <= old.last_field {
            evolution.doubt(&new.column.name, "is mirrored now");
        }
        add(record, new.clone(), upstream, &mut evolution);
    }
    if let Some(last) = last {
        evolution.alter(record, Action::DropColumn(last));
        record.columns.remove(0);
    }
    if !has_key_values {
        rekey(record, wanted.key, &mut evolution);
    }
    record.last_field =
        last_field(&wanted.fields, if old.id == shape.id { old.last_field } else { 0 });
    (record.id, record.fields) = (shape.id, wanted.fields);
    Ok(evolution)
}

fn rekey(record: &mut Record, key: Vec<i32>, evolution: &mut Evolution) {
    record.key = key;
    let own = record.columns.iter_mut().filter(|own| record.key.contains(&own.id));
    own.for_each(|own| own.column.not_null = true);
    let key = UniqueIndex { name: String::new(), columns: key_names(record) };
    evolution.alter(record, Action::AddPrimaryKey(key));
    (evolution.heal, evolution.is_rekeyed) = (Some("it has another key".into()), true);
}

/// Drops the columns that the table has lost. A mirror needs one column at all times, so if none is
/// left, one stays under the name that is returned.
fn drop_lost(record: &mut Record, evolution: &mut Evolution) -> Option<String> {
    let spared = usize::from(record.columns.iter().all(|own| own.id < 0));
    for lost in Vec::from_iter(record.columns.extract_if(spared.., |own| own.id < 0)) {
        evolution.alter(record, Action::DropColumn(lost.column.name));
    }
    let name = (spared == 1).then(|| "sillage_dropped".to_owned())?;
    rename(record, 0, &name, evolution);
    Some(name)
}

fn rename(record: &mut Record, place: usize, name: &str, evolution: &mut Evolution) {
    if record.columns[place].column.name == name {
        return;
    }
    // Renames can form a cycle, so a name that is still in use is moved aside.
    let in_use = record.columns.iter().position(|own| matches(&own.column.name, name));
    if let Some(other) = in_use.filter(|&other| other != place) {
        rename(record, other, &format!("sillage_renamed_{other}"), evolution);
    }
    let column = std::mem::replace(&mut record.columns[place].column.name, name.into());
    evolution.alter(record, Action::RenameColumn(RenameColumn { column, name: name.into() }));
}

/// NOT NULL is never set here, as the catalog can be ahead of the rows.
fn retype(record: &mut Record, place: usize, new: &Column, evolution: &mut Evolution) {
    let column = &record.columns[place].column;
    // Such a type is text here, but not any text is a value of it.
    let is_other_foreign = matches!(new.column_type().variant, Variant::Foreign(_))
        && column.source_name() != new.source_name();
    if is_other_foreign || !keeps_values(column.column_type(), new.column_type()) {
        evolution.doubt(&new.name, "has another type");
        evolution.is_mistyped = true;
    }
    evolution.operations.extend(redefine(record, place, new.clone()));
}

fn redefine(record: &mut Record, place: usize, new: Column) -> Option<Operation> {
    let column = &mut record.columns[place].column;
    let is_retyped = (column.r#type, &column.source_type) != (new.r#type, &new.source_type);
    let is_loosened = column.not_null && !new.not_null;
    let alter = AlterColumn {
        column: column.name.clone(),
        r#type: new.r#type.filter(|_| is_retyped),
        not_null: is_loosened.then_some(false),
        default_expression: (is_retyped && !column.default_expression.is_empty()).then(String::new),
        source_type: is_retyped.then(|| new.source_type.clone()),
        ..Default::default()
    };
    if is_retyped {
        column.default_expression.clear();
    }
    (column.r#type, column.source_type) = (new.r#type, new.source_type);
    column.not_null &= new.not_null;
    (is_retyped || is_loosened).then(|| alteration(record, Action::AlterColumn(alter)))
}

fn add(record: &mut Record, mut new: MirrorColumn, of: &UpstreamColumn, evolution: &mut Evolution) {
    let literal = |mut value: Value| {
        new.column.column_type().admit(&mut value).ok()?;
        let literal = string_literal(&value.to_string());
        Some(literal).filter(|literal| literal.len() < limits::STORED_SQL_BYTES / 2)
    };
    match of.fill.clone().map(|fill| fill.ok().and_then(literal)) {
        Some(Some(literal)) => new.column.default_expression = literal,
        Some(None) => evolution.doubt(&new.column.name, "is new"),
        None => {}
    }
    new.column.not_null &= !new.column.default_expression.is_empty();
    evolution.alter(record, Action::AddColumn(new.column.clone()));
    record.columns.push(new);
}

/// Drops the NOT NULL of the columns at the places `nulls`, to which a row is about to write NULL. An
/// upstream may have dropped it and set it again by now.
pub fn allow_nulls(record: &mut Record, nulls: impl Iterator<Item = usize>) -> Vec<Operation> {
    let mut operations = Vec::new();
    for place in nulls {
        let own = &record.columns[place];
        if own.column.not_null && !record.key.contains(&own.id) {
            let new = Column { not_null: false, ..own.column.clone() };
            operations.extend(redefine(record, place, new));
        }
    }
    operations
}

/// What a person should know of the columns that a mirror lacks without being told to.
pub fn left_out(record: &Record) -> impl Iterator<Item = (&Field, &'static str)> {
    record.fields.iter().filter_map(|field| match field.left_out() {
        LeftOut::Withheld => Some((field, "may hold what an excluded column does")),
        LeftOut::Unfit => Some((
            field,
            "differs from another only in case, starts with __$, has a space at an end, or is past \
             the 1,024th",
        )),
        LeftOut::No | LeftOut::Excluded => None,
    })
}
