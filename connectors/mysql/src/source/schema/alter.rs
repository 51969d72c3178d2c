//! Applies clauses to a table, in the server's order: all that names an old column, index or constraint
//! means it as it was before the statement.

use super::{
    clause::{Clause, NewIndex, Place},
    collations::{Collations, Encoding},
    column::Draft,
    table::{Base, Column, Fill, Index, PRIMARY, Part, Reference, Table, same},
};

/// The table after the clauses, and whether they may have changed its rows. `outer` is the collation of its
/// database. `None` if they do not fit it.
pub fn apply(
    old: &Table,
    clauses: &[Clause],
    collations: &Collations,
    outer: &str,
) -> Option<(Table, bool)> {
    let (mut table, mut encoding) = (old.clone(), Encoding::default());
    let mut is_rewritten = false;
    for clause in clauses {
        match clause {
            Clause::DefaultEncoding(own) | Clause::ConvertTo(own) => {
                encoding.charset = own.charset.clone().or(encoding.charset);
                encoding.collation = own.collation.clone().or(encoding.collation);
            }
            Clause::Engine(engine) => table.engine.clone_from(engine),
            Clause::Versioning(is_versioned) => table.is_versioned = *is_versioned,
            Clause::Rewrite(_) => is_rewritten = true,
            _ => {}
        }
    }
    let is_reset = encoding.charset.as_deref() == Some("default");
    table.collation = collations.resolve(&encoding, if is_reset { outer } else { &old.collation });
    columns(&mut table, old, clauses, collations)?;
    indexes(&mut table, clauses)?;
    references(&mut table, clauses)?;
    table.choose_key();
    let keeps = |new: &Column| {
        old.column(new.id).is_none_or(|old| is_same(old, new) || old.keeps_values(new))
    };
    let is_regenerated = |clause: &Clause| matches!(clause, Clause::ChangeColumn(_, draft, _) if draft.column.is_generated);
    is_rewritten |= !table.columns.iter().all(keeps)
        || clauses.iter().any(is_regenerated)
        || (table.engine != old.engine || table.is_versioned != old.is_versioned);
    Some((table, is_rewritten))
}

fn is_same(old: &Column, new: &Column) -> bool {
    *old == Column { name: old.name.clone(), ..new.clone() }
}

fn columns(
    table: &mut Table,
    old: &Table,
    clauses: &[Clause],
    collations: &Collations,
) -> Option<()> {
    let finish = |draft: &Draft, outer: &str| draft.finish(collations, outer);
    let mut drafts = Vec::new();
    // MariaDB logs a clause with IF EXISTS that has found nothing.
    for clause in clauses {
        let (Clause::DropColumn(name)
        | Clause::RenameColumn(name, _)
        | Clause::ChangeColumn(name, ..)) = clause
        else {
            continue;
        };
        let id = old.named(name).map(|own| own.id);
        let Some(at) = table.columns.iter().position(|own| Some(own.id) == id) else { continue };
        let own = &mut table.columns[at];
        match clause {
            Clause::RenameColumn(_, new) => own.name.clone_from(new),
            Clause::ChangeColumn(_, draft, _) => {
                *own =
                    Column { id: own.id, fill: own.fill.take(), ..finish(draft, &table.collation) };
                drafts.push((own.id, draft));
            }
            _ => drop(table.columns.remove(at)),
        }
    }
    for clause in clauses {
        let (column, place) = match clause {
            Clause::AddColumn(draft, _, true) if table.named(&draft.column.name).is_some() => {
                continue;
            }
            Clause::AddColumn(draft, place, _) => {
                table.last_column += 1;
                drafts.push((table.last_column, draft));
                let column = Column { id: table.last_column, ..finish(draft, &table.collation) };
                let fill = draft.fill(&column).filter(|_| !old.columns.is_empty());
                (Column { fill, ..column }, place)
            }
            Clause::ChangeColumn(name, _, place) if *place != Place::Unchanged => {
                let id = old.named(name)?.id;
                (table.columns.remove(table.columns.iter().position(|own| own.id == id)?), place)
            }
            _ => continue,
        };
        let at = match place {
            Place::Unchanged => table.columns.len(),
            Place::First => 0,
            Place::After(name) => table.columns.iter().position(|own| same(&own.name, name))? + 1,
        };
        table.columns.insert(at, column);
    }
    for (id, draft) in drafts {
        let inputs = draft.inputs.iter().filter_map(|name| Some(table.named(name)?.id));
        let inputs = inputs.filter(|input| *input != id).collect();
        table.columns.iter_mut().find(|own| own.id == id)?.inputs = inputs;
    }
    for clause in clauses {
        let is_new = |own: &&mut Column| own.id > old.last_column;
        match clause {
            Clause::ConvertTo(_) => {
                let text = table.columns.iter_mut().filter(|own| !own.collation.is_empty());
                for own in text.filter(|own| !own.is_binary()) {
                    own.collation.clone_from(&table.collation);
                    own.size = if own.base() == Base::Text { 0 } else { own.size };
                }
            }
            Clause::AlterColumn(name) | Clause::ChangeColumn(name, ..) => {
                let added =
                    table.columns.iter_mut().filter(is_new).find(|own| same(&own.name, name));
                match (added, clause) {
                    (Some(own), Clause::AlterColumn(_)) => own.fill = Some(Fill { text: None }),
                    (Some(_), _) if old.named(name).is_none() => return None,
                    _ => {}
                }
            }
            _ => {}
        }
    }
    let mut all = table.columns.iter();
    all.all(|own| table.named(&own.name).is_some_and(|first| first.id == own.id)).then_some(())
}

fn indexes(table: &mut Table, clauses: &[Clause]) -> Option<()> {
    let (old, ids) = (
        std::mem::take(&mut table.indexes),
        Vec::from_iter(table.columns.iter().map(|own| own.id)),
    );
    for mut index in old {
        let is_dropped = clauses.iter().any(|clause| match clause {
            Clause::DropIndex(name) => same(name, &index.name),
            Clause::DropConstraint(name) => index.is_unique && same(name, &index.name),
            _ => false,
        });
        let renamed = clauses.iter().find_map(|clause| match clause {
            Clause::RenameIndex(old, new) if same(old, &index.name) => Some(new.clone()),
            _ => None,
        });
        index.name = renamed.unwrap_or(index.name);
        index.parts.retain(|part| part.column == 0 || ids.contains(&part.column));
        table.indexes.extend((!is_dropped && !index.parts.is_empty()).then_some(index));
    }
    for clause in clauses {
        let Clause::AddIndex(new) = clause else { continue };
        let has = |name: &str| table.indexes.iter().any(|own| same(&own.name, name));
        let first = new.parts.first().map(|(name, _)| &**name).filter(|name| !name.is_empty());
        let stem =
            if new.name.is_empty() { first.unwrap_or("functional_index") } else { &new.name };
        if !(new.may_exist && has(stem)) {
            let numbered = (2..).map(|number| format!("{stem}_{number}"));
            let name = [stem.into()].into_iter().chain(numbered).find(|name| !has(name))?;
            let index = index(table, new, name)?;
            table.indexes.push(index);
        }
    }
    let primary = table.indexes.iter().find(|own| own.name == PRIMARY).map(Index::columns);
    let key =
        table.columns.iter_mut().filter(|own| primary.iter().flatten().any(|id| *id == own.id));
    key.for_each(|own| own.is_nullable = false);
    Some(())
}

fn index(table: &Table, new: &NewIndex, name: String) -> Option<Index> {
    let mut index =
        Index { name, is_unique: new.is_unique, is_partial: new.is_partial, parts: Vec::new() };
    for (name, is_descending) in &new.parts {
        let column = if name.is_empty() { None } else { Some(table.named(name)?) };
        index.is_partial |= column.is_none_or(|own| own.base() == Base::Text);
        index
            .parts
            .push(Part { column: column.map_or(0, |own| own.id), is_descending: *is_descending });
    }
    Some(index)
}

fn references(table: &mut Table, clauses: &[Clause]) -> Option<()> {
    let stem = format!("{}_ibfk_", table.name);
    let number = |own: &Reference| own.name.strip_prefix(&stem)?.parse::<u32>().ok();
    let mut last = table.references.iter().filter_map(number).max().unwrap_or(0);
    for clause in clauses {
        if let Clause::DropReference(name) | Clause::DropConstraint(name) = clause {
            let is_known = table.references.extract_if(.., |own| same(&own.name, name)).count() > 0;
            // The server may have numbered a key otherwise.
            if !is_known && name.contains("_ibfk_") && table.references.iter().any(Reference::acts)
            {
                return None;
            }
        }
    }
    for clause in clauses {
        // Other engines take the clause, and keep no foreign key.
        let (Clause::AddReference(reference, names), "innodb") = (clause, &*table.engine) else {
            continue;
        };
        let columns =
            names.iter().map(|name| Some(table.named(name)?.id)).collect::<Option<_>>()?;
        let mut reference = Reference { columns, ..reference.clone() };
        if reference.name.is_empty() {
            last = last.saturating_add(1);
            reference.name = format!("{stem}{last}");
        }
        if !table.references.iter().any(|own| same(&own.name, &reference.name)) {
            table.references.push(reference);
        }
    }
    Some(())
}
