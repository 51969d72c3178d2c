//! Frees rows that wait for each other in a ring, such as two that have swapped a unique value.
//!
//! The remedies are tried from the safest on. The later ones give a row values for a moment that it never had. A
//! check constraint may refuse those, which fails the script and changes nothing.

use sillage_connector::undo::differ;
use sillage_proto::{
    Result,
    types::Variant,
    v1::{Column, TypeKind, Value},
};

use super::state::{Cause, Effects, Number, State, Wait};

pub enum Detour {
    /// Turns an entry into this row, for now or for good.
    Shift(Number, Option<Vec<Value>>, Effects),
    /// Takes a row to be deleted and one to be inserted for a single row, whose key is to be changed.
    Join { gone: Number, new: Number },
}

type Remedy = fn(&mut State<'_>, Number, Wait) -> Result<Option<Detour>>;

/// `ring` has each entry with what it waits for.
pub fn find(state: &mut State<'_>, ring: &[(Number, Wait)]) -> Result<Option<Detour>> {
    for remedy in [join, defer, retrace, let_go, remove_leaf, park, remove] as [Remedy; 7] {
        for &(entry, wait) in ring {
            if let Some(detour) = remedy(state, entry, wait)? {
                return Ok(Some(detour));
            }
        }
    }
    Ok(None)
}

/// The detour to `target`, if that is a step which can be taken now.
fn by_way_of(
    state: &State<'_>,
    entry: Number,
    target: Option<Vec<Value>>,
) -> Result<Option<Detour>> {
    let (own, now) = (state.entry(entry), state.now(entry)?);
    let fixed = state.rules.tables[own.table as usize].fixed.iter().copied();
    let cannot_update = |(now, target): (&Vec<_>, &Vec<_>)| {
        own.copies + own.others > 1 || differ(now, target, fixed)
    };
    if state.is_same(entry, now.as_deref(), target.as_deref())
        || now.as_ref().zip(target.as_ref()).is_some_and(cannot_update)
    {
        return Ok(None);
    }
    Ok(state
        .consider(entry, target.as_deref(), true)?
        .ok()
        .map(|effects| Detour::Shift(entry, target, effects)))
}

fn join(state: &mut State<'_>, entry: Number, (other, cause): Wait) -> Result<Option<Detour>> {
    Ok((matches!(cause, Cause::Taken(_)) && state.can_join(other, entry)?)
        .then_some(Detour::Join { gone: other, new: entry }))
}

/// Goes straight on, as what is in the way is checked only at the commit.
fn defer(state: &mut State<'_>, entry: Number, _: Wait) -> Result<Option<Detour>> {
    by_way_of(state, entry, state.wanted(entry)?)
}

/// Goes back to what the row was within the commit, which is how the commit itself got through.
fn retrace(state: &mut State<'_>, entry: Number, _: Wait) -> Result<Option<Detour>> {
    for (place, span) in
        state.net.between.get(&entry).cloned().unwrap_or_default().into_iter().enumerate()
    {
        if let Some(detour) = by_way_of(state, entry, state.net.images.row(Some(span))?)? {
            state.net.between.entry(entry).or_default().truncate(place);
            return Ok(Some(detour));
        }
    }
    Ok(None)
}

/// Sets the columns of a constraint to NULL, or has a row refer to itself. Returns whether it could.
fn clear(state: &State<'_>, table: usize, row: &mut [Value], cause: Cause) -> bool {
    let (rules, before) = (state.rules, row.to_vec());
    let (places, own_key) = match cause {
        Cause::Taken(unique) => (&rules.uniques[unique].places, None),
        Cause::NoParent(reference) | Cause::HasChild(reference) => {
            let (reference, key) =
                (&rules.references[reference], &rules.uniques[rules.references[reference].unique]);
            let Some((_, places)) = &reference.child else { return false };
            (places, (key.table == table && !rules.is_own_child).then_some(&key.places))
        }
    };
    let table = &rules.tables[table];
    let nullable = Vec::from_iter(
        places
            .iter()
            .filter(|&&place| !table.columns[place].not_null && !table.generated.contains(&place)),
    );
    match own_key {
        Some(key) if nullable.is_empty() => {
            places.iter().zip(key).for_each(|(&place, &own)| row[place] = before[own].clone())
        }
        _ => nullable.into_iter().for_each(|&place| row[place] = Value::NULL),
    }
    differ(&before, row, places.iter().copied())
}

/// Has the row that is in the way give up its value, or the waiting row do without its parents for now.
fn let_go(state: &mut State<'_>, entry: Number, (other, cause): Wait) -> Result<Option<Detour>> {
    let lacks_parent = matches!(cause, Cause::NoParent(_));
    let (entry, row) =
        if lacks_parent { (entry, state.wanted(entry)?) } else { (other, state.now(other)?) };
    let (table, Some(mut row)) = (state.entry(entry).table as usize, row) else { return Ok(None) };
    let mut next = Some(cause);
    while let Some(cause) = next.filter(|&cause| clear(state, table, &mut row, cause)) {
        let waits = state.consider(entry, Some(&row), true)?.err();
        next = waits
            .map(|wait| wait.1)
            .filter(|more| lacks_parent && !matches!(more, Cause::HasChild(_)) && *more != cause);
    }
    by_way_of(state, entry, Some(row))
}

/// A value that no row is likely to have.
fn unlikely(column: &Column, entry: Number) -> Option<Value> {
    let (of, hash) = (column.column_type(), xxhash_rust::xxh3::xxh3_128(&entry.to_le_bytes()));
    let below = |most: i64| Value::from(most - i64::from(entry % 64));
    Some(match of.kind() {
        TypeKind::Int16 => below(i16::MAX.into()),
        TypeKind::Int32 | TypeKind::Int64 => below(i32::MAX.into()),
        TypeKind::Text
            if matches!(of.variant, Variant::Plain | Variant::Varchar | Variant::Char) =>
        {
            format!("~{hash:032x}")[..of.max_length.map_or(33, |most| most.min(33) as usize)].into()
        }
        TypeKind::Uuid => uuid::Uuid::from_u128(hash).to_string().into(),
        _ => return None,
    })
}

/// Gives the row that is in the way another value for now.
fn park(state: &mut State<'_>, _: Number, (other, cause): Wait) -> Result<Option<Detour>> {
    let (Cause::Taken(unique), Some(mut row)) = (cause, state.now(other)?) else { return Ok(None) };
    let (unique, rules) = (&state.rules.uniques[unique], state.rules);
    let table = &rules.tables[unique.table];
    let is_free = |place: &&usize| {
        !table.generated.contains(place) && !rules.referring[unique.table].contains(place)
    };
    let mut places = unique.places.iter().rev().filter(is_free);
    let Some((place, value)) =
        places.find_map(|&place| Some((place, unlikely(&table.columns[place], other)?)))
    else {
        return Ok(None);
    };
    row[place] = value;
    match state.consider(other, Some(&row), true)? {
        Ok(_) => by_way_of(state, other, Some(row)),
        // Its children must make way first.
        Err(wait) => let_go(state, other, wait)?
            .map_or_else(|| remove(state, other, wait), |detour| Ok(Some(detour))),
    }
}

/// As [`remove`], if no row can refer to it.
fn remove_leaf(state: &mut State<'_>, entry: Number, wait: Wait) -> Result<Option<Detour>> {
    let is_parent = state.rules.references_to(state.entry(wait.0).table as usize).next().is_some();
    if is_parent { Ok(None) } else { remove(state, entry, wait) }
}

/// Deletes the row that is in the way, to insert it later, or first has its children make way.
fn remove(state: &mut State<'_>, _: Number, (mut other, cause): Wait) -> Result<Option<Detour>> {
    for _ in (0..state.rules.tables.len()).filter(|_| !matches!(cause, Cause::NoParent(_))) {
        let Err(wait) = state.consider(other, None, true)? else {
            return by_way_of(state, other, None);
        };
        if let Some(detour) = let_go(state, other, wait)? {
            return Ok(Some(detour));
        }
        other = wait.0;
    }
    Ok(None)
}
