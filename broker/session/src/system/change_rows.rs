//! Changes as rows: change tables, the two query functions, CHANGETABLE and the map of times.
//!
//! An instance has every column that it ever captured, under its last name and in a type that holds
//! all its values. A change whose schema lacks a column has NULL there.

use std::{
    collections::BTreeMap,
    ops::{Bound, ControlFlow},
    sync::Arc,
};

use prost::Message;
use sillage_capture::{InstanceHistory, Limits, Query, Selection, token::Token};
use sillage_core::state::Rights;
use sillage_proto::{
    Error, Lsn, Reason, excerpt, mask, name,
    types::Variant,
    v1::{
        Change, ChangeKind, ChangeSchema, Column, ColumnType, End, Page, Privilege, ReadMode, Row,
        Start, TypeKind as T,
    },
};
use sillage_sql::{Datum, Flow, Key, Relation, Scan, Sink, wider};
use sillage_storage::fault::Result;

use super::{Builtins, NULL, columns, datums, lsn, optional};

const MORE: Result<Flow> = Ok(ControlFlow::Continue(()));

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Table,
    All,
    Net,
    Tracked,
}

pub enum ChangeSource {
    Times,
    Instance(Changed),
}

pub struct Changed {
    form: Form,
    name: String,
    min_lsn: Lsn,
    /// The captured columns, each with whether its type has changed.
    columns: Vec<(Column, bool)>,
    /// The ids of the columns that a mask counts.
    counted: Vec<u32>,
}

/// Every column that it has captured, each with whether its type has changed. Masks count these.
pub fn all_columns(instance: &InstanceHistory) -> Vec<(Column, bool)> {
    let mut columns = BTreeMap::<u32, (Column, bool)>::new();
    for column in instance.versions.iter().flat_map(|version| &version.schema.columns) {
        let (known, retyped) =
            columns.entry(column.id).or_insert((Column::new("", column.column_type()), false));
        (known.id, known.name) = (column.id, column.name.clone());
        let (old, new) = (known.column_type(), column.column_type());
        if old != new {
            let (a, b) = (old.kind(), new.kind());
            // A float would round what was exact.
            let common = wider(a, b).filter(|&kind| a == b || kind != T::Float64);
            let of = match common.unwrap_or(T::Text) {
                // The latest type says how values compare, unless older ones would lose digits.
                kind if new.variant == Variant::Real => kind.into(),
                _ if old.plain() == new.plain() => new,
                _ if a == b => {
                    ColumnType { variant: new.variant, collation: new.collation, ..a.into() }
                }
                kind => kind.into(),
            };
            known.set_type(of);
            *retyped = true;
        }
    }
    let current = &instance.schema().columns;
    let mut names: std::collections::BTreeSet<_> =
        current.iter().map(|column| name::fold(&column.name)).collect();
    for (column, _) in columns
        .values_mut()
        .rev()
        .filter(|(column, _)| current.iter().all(|kept| kept.id != column.id))
    {
        while !names.insert(name::fold(&column.name)) {
            column.name += &format!("_{}", column.id);
        }
    }
    columns.into_values().collect()
}

/// Rows that come in the order of each list of columns, of which the first is an LSN.
fn ordered(
    mut columns: Vec<Column>,
    orders: &[&[usize]],
    parameters: Option<Vec<T>>,
    selection: ChangeSource,
) -> Relation {
    orders.iter().copied().flatten().for_each(|&place| columns[place].not_null = true);
    let keys = orders.iter().map(|order| Key {
        columns: order.to_vec(),
        unique: false,
        skips_nulls: false,
    });
    Relation { columns, keys: keys.collect(), parameters, handle: Arc::new(selection) }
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
    let all = [
        columns(before),
        captured.iter().map(|(column, _)| column.clone()).collect(),
        columns(after),
    ]
    .concat();
    let (range, last) = (Some(vec![T::Bytes, T::Bytes, T::Text]), all.len() - 1);
    let selection = ChangeSource::Instance(Changed {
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

/// At least the part of a range that a scan seeks.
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
    (
        edge(seek.low).map_or(from, |low| low.max(from)),
        edge(seek.high).map_or(to, |high| high.min(to)),
    )
}

impl Changed {
    fn values(&self, row: Row, schema: &ChangeSchema) -> Vec<Datum> {
        let mut given = schema.columns.iter().map(|column| column.id).zip(row.values).peekable();
        let mut value = |(column, retyped): &(Column, bool)| {
            while given.next_if(|(id, _)| *id < column.id).is_some() {}
            let (_, value) = given.next_if(|(id, _)| *id == column.id)?;
            Some(if *retyped { Datum::from_any } else { Datum::from_stored }(
                value,
                column.column_type(),
            ))
        };
        self.columns.iter().map(|column| value(column).into()).collect()
    }

    fn mask(&self, own: &[u8], schema: &ChangeSchema) -> Vec<u8> {
        let mut bits = mask::empty(self.counted.len());
        let changed =
            schema.columns.iter().enumerate().filter(|(place, _)| mask::is_set(own, *place));
        changed
            .filter_map(|(_, column)| self.counted.binary_search(&column.id).ok())
            .for_each(|n| mask::set(&mut bits, n));
        bits
    }

    fn emit(
        &self,
        change: Change,
        schema: &ChangeSchema,
        with_before: bool,
        sink: &mut Sink<'_>,
    ) -> Result<Flow> {
        let (lsn, kind) = (change.lsn.parse::<Lsn>()?, change.kind());
        let seqval = [&[0, 0][..], &change.seqval.to_be_bytes()].concat();
        let mask = Datum::from(
            (!change.update_mask.is_empty()).then(|| self.mask(&change.update_mask, schema)),
        );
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
                Form::Tracked => datums![
                    lsn,
                    &kind.as_str_name()["CHANGE_KIND_".len()..][..1],
                    mask.clone(),
                    optional(&change.context)
                ],
            };
            row.extend(self.values(image, schema));
            row.extend((self.form == Form::Table).then_some(Datum::Int(change.seqval as i64)));
            if sink(row)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        MORE
    }

    /// What the arguments ask for: a range, a mode, and whether an update gives its before image.
    fn asked(&self, arguments: &[Datum], max: Lsn) -> Result<((Lsn, Lsn), ReadMode, bool), Error> {
        let (min, name) = (self.min_lsn, excerpt(&self.name));
        let bad = |reason, what: &str| {
            let error = Error::new(
                reason,
                format!("{what} (the valid range of instance {name} is {min} to {max})"),
            );
            error
                .with("min_lsn", min)
                .with("max_lsn", max)
                .with("instance", &self.name)
                .with("number", 313)
        };
        let expired = || {
            bad(
                Reason::LsnExpired,
                "the range starts before the oldest change that is kept; load the table anew, or start later",
            )
        };
        let future = || {
            bad(
                Reason::LsnInFuture,
                "the range ends after the last captured commit; end it earlier",
            )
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
                let known = if form == Form::All {
                    "'all update old'"
                } else {
                    "'all with mask' or 'all with merge'"
                };
                return Err(bad(
                    Reason::InvalidRequest,
                    &format!(
                        "{} is no row filter option; write 'all', or {known}",
                        excerpt(&option)
                    ),
                ));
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

impl Builtins<'_> {
    /// `name` is in lower case.
    pub(super) fn change_relation(&self, name: &str, rights: &Rights) -> Result<Option<Relation>> {
        if name == "lsn_time_mapping" {
            self.check_enabled()?;
            let all = columns(
                "start_lsn:lsn tran_begin_time:time tran_end_time:time tran_id:lsn tran_begin_lsn:lsn",
            );
            return Ok(Some(ordered(all, &[&[0]], None, ChangeSource::Times)));
        }
        let named = (name.strip_prefix("fn_cdc_get_all_changes_").map(|rest| (rest, Form::All)))
            .or(name.strip_prefix("fn_cdc_get_net_changes_").map(|rest| (rest, Form::Net)))
            .or(name.strip_suffix("_ct").map(|rest| (rest, Form::Table)));
        named
            .map(|(instance, form)| Ok(relation(self.instance(instance, rights)?, form)))
            .transpose()
    }

    /// Change tracking promises all that is committed, which a stopped job cannot give.
    pub(super) fn check_running(&self) -> Result<(), Error> {
        let message =
            "change tracking needs the capture job, which is stopped; EXEC sys.sp_cdc_start_job";
        if self.database.capture_job.stopped {
            Err(Error::new(Reason::CaptureStopped, message))
        } else {
            Ok(())
        }
    }

    /// The instance that tracks a table: one that keeps keys only.
    pub(super) fn tracking(
        &self,
        table: &sillage_core::state::Table,
        rights: &Rights,
    ) -> Result<&InstanceHistory> {
        rights.on_table(Privilege::Select, table)?;
        let found =
            self.database.instances().find(|def| def.table == table.def.id && def.schema.keys_only);
        let message = format!(
            "table {} has no change tracking; ALTER TABLE it with ENABLE CHANGE_TRACKING",
            table.quoted()
        );
        self.check_running()?;
        self.instance(
            &found.ok_or_else(|| Error::new(Reason::UnknownInstance, message))?.schema.instance,
            rights,
        )
    }

    pub(super) fn tracked_changes(&self, table: &str, rights: &Rights) -> Result<Relation> {
        Ok(relation(self.tracking(self.database.table(table)?, rights)?, Form::Tracked))
    }

    pub(super) fn scan_changes(
        &self,
        selection: &ChangeSource,
        scan: &Scan<'_>,
        sink: &mut Sink<'_>,
    ) -> Result<Flow> {
        let (captured, database) = (self.captured()?, self.database.name.clone());
        let ChangeSource::Instance(changed) = selection else {
            return self.scan_times(narrow(scan, (Lsn::ZERO, captured.max_lsn)), sink);
        };
        let (range, mode, with_before) = changed.asked(scan.arguments, captured.max_lsn)?;
        let (from, to) = narrow(scan, range);
        let selection = Selection { database, instances: vec![changed.name.clone()] };
        let mut query = Query {
            selection,
            from: Start::lsn(from),
            to: Some(End::lsn(to)),
            mode,
            limits: Limits::new(None)?,
            filters: None,
        };
        let mut more = from <= to;
        while more {
            let read = captured.changes.read(&query, 0)?;
            (more, query.from) = (read.more, Start::position(read.position.to_token()));
            let page = Page::decode(&read.bytes[..])
                .map_err(|error| Error::new(Reason::Internal, error.to_string()))?;
            for change in page.changes {
                let schema = page.schemas.iter().find(|schema| schema.id == change.schema_id);
                if let Some(schema) = schema
                    && changed.emit(change, schema, with_before, sink)?.is_break()
                {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        MORE
    }

    fn scan_times(&self, (mut from, to): (Lsn, Lsn), sink: &mut Sink<'_>) -> Result<Flow> {
        while from <= to {
            let commits = self.captured()?.changes.commits(
                &self.database.name,
                from,
                if from == to { 1 } else { 1024 },
            )?;
            from = commits.last().map_or(Lsn::MAX, |(last, _)| last.next());
            for (lsn, time) in commits.into_iter().take_while(|(lsn, _)| *lsn <= to) {
                if sink(datums![lsn, Datum::from_micros(time), Datum::from_micros(time), lsn, lsn])?
                    .is_break()
                {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        MORE
    }
}
