//! Changes as SQL rows: the change tables, the `fn_cdc_get_*_changes` functions, CHANGETABLE,
//! `cdc.<instance>_commits` and `cdc.lsn_time_mapping`.
//!
//! The rows of an instance have every column that it ever captured (see [`all_columns`]). A change
//! whose schema lacks one of those columns has NULL there.
//!
//! No row can carry a gap event. A read of all changes fails at one, unless the session accepts
//! gaps. Any read that goes on sends a notice.

use std::{ops::Bound, sync::Arc};

use prost::Message;
use sillage_capture::{InstanceHistory, Limits, Query, Selection, token::Token};
use sillage_core::state::Rights;
use sillage_proto::{
    Error, Lsn, Reason, excerpt, mask,
    v1::{
        Change, ChangeKind, ChangeSchema, Column, End, GapEvent, Page, ReadMode, Row, Start,
        TypeKind as T,
    },
};
use sillage_sql::{Datum, Flow, Key, Relation, Scan, Sink};
use sillage_storage::fault::Result;

use super::{
    builtins::Builtins,
    capture::all_columns,
    rows::{NULL, columns, datums, flag, lsn, optional, time},
};

/// Which SQL object presents an instance's changes. Each has its own metadata columns.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `cdc.<instance>_CT`.
    Table,
    /// `cdc.fn_cdc_get_all_changes_<instance>`.
    All,
    /// `cdc.fn_cdc_get_net_changes_<instance>`.
    Net,
    /// `CHANGETABLE`.
    Tracked,
}

/// The handle of a relation of this module, which tells [`scan`] what to read.
pub enum ChangeRelation {
    TimeMapping,
    /// The commits of the instance with this name.
    Commits(String),
    Instance(InstanceRows),
}

/// How the changes of one instance become rows.
pub struct InstanceRows {
    form: Form,
    name: String,
    min_lsn: Lsn,
    /// The captured columns, each with whether its type has changed.
    columns: Vec<(Column, bool)>,
    /// The column id for each bit of an update mask, in ascending order.
    counted: Vec<u32>,
}

/// A relation whose rows are sorted by each of `orders`: lists of column positions, each starting
/// with an LSN column.
fn ordered(
    mut columns: Vec<Column>,
    orders: &[&[usize]],
    parameters: Option<Vec<T>>,
    selection: ChangeRelation,
) -> Relation {
    orders.iter().copied().flatten().for_each(|&place| columns[place].not_null = true);
    let key = |order: &&[usize]| Key { columns: order.to_vec(), unique: false, skips_nulls: false };
    let keys = orders.iter().map(key).collect();
    Relation { columns, keys, parameters, handle: Arc::new(selection) }
}

fn relation(instance: &InstanceHistory, form: Form) -> Relation {
    let mut captured = all_columns(instance);
    let counted = captured.iter().map(|(column, _)| column.id).collect();
    if form == Form::Tracked {
        captured.retain(|(column, _)| instance.schema().key.contains(&column.name));
    }
    let (before, after) = match form {
        Form::Table => (
            "__$start_lsn:lsn __$end_lsn:lsn __$seqval:lsn __$operation:int __$update_mask:bytes",
            "__$command_id:long",
        ),
        Form::All => ("__$start_lsn:lsn __$seqval:lsn __$operation:int __$update_mask:bytes", ""),
        Form::Net => ("__$start_lsn:lsn __$operation:int __$update_mask:bytes", ""),
        Form::Tracked => (
            "SYS_CHANGE_VERSION:lsn SYS_CHANGE_OPERATION SYS_CHANGE_COLUMNS:bytes SYS_CHANGE_CONTEXT",
            "",
        ),
    };
    let own = captured.iter().map(|(column, _)| column.clone()).collect();
    let all = [columns(before), own, columns(after)].concat();
    let (range, last) = (Some(vec![T::Bytes, T::Bytes, T::Text]), all.len() - 1);
    let selection = ChangeRelation::Instance(InstanceRows {
        form,
        name: instance.def.schema.instance.clone(),
        min_lsn: instance.min_lsn,
        columns: captured,
        counted,
    });
    match form {
        Form::Table => ordered(all, &[&[0, 2, 3], &[0, last, 2, 3]], None, selection),
        Form::All => ordered(all, &[&[0, 1, 2]], range, selection),
        Form::Net => ordered(all, &[], range, selection),
        Form::Tracked => ordered(all, &[], Some(vec![T::Bytes]), selection),
    }
}

/// Narrows an LSN range to the scan's seek bounds. The result may be wider than those bounds.
fn narrow(scan: &Scan<'_>, (from, to): (Lsn, Lsn)) -> (Lsn, Lsn) {
    let Some(seek) = &scan.seek else { return (from, to) };
    let edge = |bound: Bound<&Datum>| {
        let given = seek.equal.first().or(match bound {
            Bound::Included(value) | Bound::Excluded(value) => Some(value),
            Bound::Unbounded => None,
        });
        let bytes = given?.as_bytes()?;
        Some(Lsn::from_bytes(std::array::from_fn(|n| bytes.get(n).copied().unwrap_or(0))))
    };
    let from = edge(seek.low).map_or(from, |low| low.max(from));
    (from, edge(seek.high).map_or(to, |high| high.min(to)))
}

/// Whether the scan's seek leaves out the commit `lsn`, which [`narrow`] can have kept as an edge.
fn is_excluded(scan: &Scan<'_>, lsn: Lsn) -> bool {
    let is_it = |edge: Bound<&Datum>| matches!(edge, Bound::Excluded(value) if value.as_bytes() == Some(&lsn.to_bytes()[..]));
    let seek = scan.seek.as_ref().filter(|seek| seek.equal.is_empty());
    seek.is_some_and(|seek| is_it(seek.low) || is_it(seek.high))
}

/// Fails at a gap event, or has the client told of it.
pub fn meet_gap(sys: &Builtins<'_>, event: &GapEvent, mode: ReadMode) -> Result<(), Error> {
    if mode == ReadMode::All && !sys.settings.accepts_gaps() {
        let next_step = "to read on, SET accept_gaps = on, or read before and after that LSN";
        return Err(event.refusal("the range has", next_step));
    }
    sys.notices.borrow_mut().insert(format!("the range has {event}"));
    Ok(())
}

impl InstanceRows {
    /// Maps a row image in `schema` to the relation's captured columns.
    fn values(&self, row: Row, schema: &ChangeSchema) -> Vec<Datum> {
        let mut given = schema.columns.iter().map(|column| column.id).zip(row.values).peekable();
        let mut value = |(column, retyped): &(Column, bool)| {
            while given.next_if(|(id, _)| *id < column.id).is_some() {}
            let (_, value) = given.next_if(|(id, _)| *id == column.id)?;
            let read = if *retyped { Datum::from_any } else { Datum::from_stored };
            Some(read(value, column.column_type()))
        };
        self.columns.iter().map(|column| value(column).into()).collect()
    }

    /// Maps an update mask over the columns of `schema` to one over all of the instance's columns.
    fn mask(&self, own: &[u8], schema: &ChangeSchema) -> Vec<u8> {
        let mut bits = mask::empty(self.counted.len());
        let changed =
            schema.columns.iter().enumerate().filter(|(place, _)| mask::is_set(own, *place));
        changed
            .filter_map(|(_, column)| self.counted.binary_search(&column.id).ok())
            .for_each(|n| mask::set(&mut bits, n));
        bits
    }

    /// Sends the rows of one change. An update has two if its before image is wanted.
    fn emit(
        &self,
        change: Change,
        schema: &ChangeSchema,
        with_before: bool,
        sink: &mut Sink<'_>,
    ) -> Result<Flow> {
        let (lsn, kind) = (change.lsn.parse::<Lsn>()?, change.kind());
        let seqval = [&[0, 0][..], &change.seqval.to_be_bytes()].concat();
        let mask = (!change.update_mask.is_empty()).then(|| self.mask(&change.update_mask, schema));
        let mask = Datum::from(mask);
        let images = match kind {
            ChangeKind::Delete => [None, change.before.map(|row| (1, row))],
            ChangeKind::Update => [
                change.before.filter(|_| with_before).map(|row| (3, row)),
                change.after.map(|row| (4, row)),
            ],
            _ => [None, change.after.map(|row| (kind as i32, row))],
        };
        for (operation, image) in images.into_iter().flatten() {
            let mut row = match self.form {
                Form::Table => datums![lsn, NULL, &seqval[..], operation, mask.clone()],
                Form::All => datums![lsn, &seqval[..], operation, mask.clone()],
                Form::Net => datums![lsn, operation, mask.clone()],
                Form::Tracked => {
                    let letter = &kind.as_str_name()["CHANGE_KIND_".len()..][..1];
                    datums![lsn, letter, mask.clone(), optional(&change.context)]
                }
            };
            row.extend(self.values(image, schema));
            row.extend((self.form == Form::Table).then_some(Datum::Int(change.seqval as i64)));
            if sink(row)?.is_break() {
                return Ok(Flow::Break(()));
            }
        }
        Ok(Flow::Continue(()))
    }

    /// Validates the arguments. Returns the LSN range, the read mode, and whether an update
    /// includes its before image.
    fn parse_arguments(
        &self,
        arguments: &[Datum],
        max: Lsn,
    ) -> Result<((Lsn, Lsn), ReadMode, bool), Error> {
        let (min, name) = (self.min_lsn, excerpt(&self.name));
        let bad = |reason, what: &str| {
            let message = format!("{what} (the valid range of instance {name} is {min} to {max})");
            let error = Error::new(reason, message).with("min_lsn", min).with("max_lsn", max);
            error.with("instance", &self.name).with("number", 313)
        };
        let expired = || {
            let what = "the range starts before the oldest change that is kept; load the table anew, or start later";
            bad(Reason::LsnExpired, what)
        };
        let future = || {
            let what = "the range ends after the last captured commit; end it earlier";
            bad(Reason::LsnInFuture, what)
        };
        let (from, to, option) = match arguments {
            [from, to, option] => {
                (lsn(from)?, lsn(to)?, option.as_text().unwrap_or("NULL").trim().to_lowercase())
            }
            [seen] => {
                return match lsn(seen)?.map_or(min, Lsn::next) {
                    from if from < min => Err(expired()),
                    from if from > max.next() => Err(future()),
                    from => Ok(((from, max), ReadMode::NetWithMask, false)),
                };
            }
            _ => return Ok(((min, max), ReadMode::All, true)),
        };
        let mode = match (self.form, &*option) {
            (Form::All, "all" | "all update old") => ReadMode::All,
            (Form::Net, "all") => ReadMode::Net,
            (Form::Net, "all with mask") => ReadMode::NetWithMask,
            (Form::Net, "all with merge") => ReadMode::NetWithMerge,
            (form, _) => {
                let known = match form {
                    Form::All => "'all update old'",
                    _ => "'all with mask' or 'all with merge'",
                };
                let option = excerpt(&option);
                let what = format!("{option} is no row filter option; write 'all', or {known}");
                return Err(bad(Reason::InvalidRequest, &what));
            }
        };
        match from.zip(to) {
            None => Err(bad(Reason::InvalidRequest, "an end of the range is NULL; give two LSNs")),
            Some((from, to)) if from > to => Err(bad(
                Reason::RangeReversed,
                "the range ends before it starts; if nothing is new, do not read",
            )),
            Some((_, to)) if to > max => Err(future()),
            Some((from, _)) if from < min => Err(expired()),
            Some(range) => Ok((range, mode, option == "all update old")),
        }
    }
}

/// Finds a change table, a query function, an instance's commits or `lsn_time_mapping` in `cdc`.
/// `name` is in lower case.
pub fn find(sys: &Builtins<'_>, name: &str, rights: &Rights) -> Result<Option<Relation>> {
    if name == "lsn_time_mapping" {
        sys.check_enabled()?;
        let all = columns(
            "start_lsn:lsn tran_begin_time:time tran_end_time:time tran_id:lsn tran_begin_lsn:lsn",
        );
        return Ok(Some(ordered(all, &[&[0]], None, ChangeRelation::TimeMapping)));
    }
    let named = (name.strip_prefix("fn_cdc_get_all_changes_").map(|rest| (rest, Form::All)))
        .or(name.strip_prefix("fn_cdc_get_net_changes_").map(|rest| (rest, Form::Net)))
        .or(name.strip_suffix("_ct").map(|rest| (rest, Form::Table)));
    if let (None, Some(instance)) = (named, name.strip_suffix("_commits")) {
        let name = sys.instance(instance, rights)?.def.schema.instance.clone();
        let all = columns(
            "start_lsn:lsn commit_time:time user_name context source_time:time source_position \
             source_transaction is_resync:flag",
        );
        return Ok(Some(ordered(all, &[&[0]], None, ChangeRelation::Commits(name))));
    }
    named.map(|(instance, form)| Ok(relation(sys.instance(instance, rights)?, form))).transpose()
}

/// The relation behind `CHANGETABLE(CHANGES table, ...)`.
pub fn tracked(sys: &Builtins<'_>, table: &str, rights: &Rights) -> Result<Relation> {
    Ok(relation(sys.tracking(sys.database.table(table)?, rights)?, Form::Tracked))
}

/// Streams the rows of a relation that [`find`] or [`tracked`] returned.
pub fn scan(
    sys: &Builtins<'_>,
    selection: &ChangeRelation,
    scan: &Scan<'_>,
    sink: &mut Sink<'_>,
) -> Result<Flow> {
    let (captured, database) = (sys.captured()?, sys.database.name.clone());
    let all = || narrow(scan, (Lsn::ZERO, captured.max_lsn));
    let instance = match selection {
        ChangeRelation::TimeMapping => return scan_times(sys, all(), sink),
        ChangeRelation::Commits(name) => return scan_commits(sys, name, all(), sink),
        ChangeRelation::Instance(instance) => instance,
    };
    let (range, mode, with_before) = instance.parse_arguments(scan.arguments, captured.max_lsn)?;
    let (from, to) = narrow(scan, range);
    let selection = Selection { database, instances: vec![instance.name.clone()] };
    let mut query = Query {
        selection,
        from: Start::lsn(from),
        to: Some(End::lsn(to)),
        mode,
        limits: Limits::new(None)?,
        filters: None,
        gap_stop: None,
        shards: None,
    };
    let mut more = from <= to;
    while more {
        let read = captured.changes.read(&query, 0)?;
        (more, query.from) = (read.more, Start::position(read.position.to_token()));
        let page = Page::decode(&read.bytes[..])
            .map_err(|error| Error::new(Reason::Internal, error.to_string()))?;
        for change in page.changes {
            if change.kind() == ChangeKind::Gap {
                let (instance, lsn) = (instance.name.clone(), change.lsn);
                if !is_excluded(scan, lsn.parse()?) {
                    meet_gap(sys, &GapEvent { instance, lsn, gap: change.gap }, mode)?;
                }
                continue;
            }
            let schema = page.schemas.iter().find(|schema| schema.id == change.schema_id);
            if let Some(schema) = schema
                && instance.emit(change, schema, with_before, sink)?.is_break()
            {
                return Ok(Flow::Break(()));
            }
        }
    }
    Ok(Flow::Continue(()))
}

fn scan_times(sys: &Builtins<'_>, (mut from, to): (Lsn, Lsn), sink: &mut Sink<'_>) -> Result<Flow> {
    while from <= to {
        let most = if from == to { 1 } else { 1024 };
        let commits = sys.captured()?.changes.commits(&sys.database.name, from, most)?;
        from = commits.last().map_or(Lsn::MAX, |(last, _)| last.next());
        for (lsn, time) in commits.into_iter().take_while(|(lsn, _)| *lsn <= to) {
            let time = Datum::from_micros(time);
            if sink(datums![lsn, time.clone(), time, lsn, lsn])?.is_break() {
                return Ok(Flow::Break(()));
            }
        }
    }
    Ok(Flow::Continue(()))
}

fn scan_commits(
    sys: &Builtins<'_>,
    instance: &str,
    (mut from, to): (Lsn, Lsn),
    sink: &mut Sink<'_>,
) -> Result<Flow> {
    let selection =
        Selection { database: sys.database.name.clone(), instances: vec![instance.into()] };
    while from <= to {
        let most = if from == to { 1 } else { 1024 };
        let heads = sys.captured()?.changes.commit_heads(&selection, from, most)?;
        from = Lsn::MAX;
        for head in heads {
            let (lsn, origin) = (head.lsn.parse::<Lsn>()?, head.origin.unwrap_or_default());
            from = lsn.next();
            let row = datums![
                lsn,
                time(head.time),
                optional(&head.user),
                optional(&head.context),
                time(origin.time),
                optional(&origin.position),
                optional(&origin.transaction),
                flag(origin.resync),
            ];
            if lsn <= to && sink(row)?.is_break() {
                return Ok(Flow::Break(()));
            }
        }
    }
    Ok(Flow::Continue(()))
}
