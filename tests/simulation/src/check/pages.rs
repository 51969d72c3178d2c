//! Reads pages of changes, and checks them against the changes that the model expects.

use std::{collections::BTreeSet, rc::Rc};

use prost::Message;
use sillage_capture::{Changes, Limits, Position, Query, Selection, token::Token};
use sillage_log::Mark;
use sillage_proto::{
    Lsn, v1,
    v1::{ChangeKind, End, PageLimits, ReadMode, Start},
};

use crate::{
    ledger::Ledger,
    model::{Change, Field, Instance, Row, net_of, pick, reshape},
    verdict::{Checker::*, Verdict},
};

/// A request for a page of changes.
#[derive(Clone)]
pub struct PageRead {
    pub instances: Vec<Rc<Instance>>,
    pub from: Start,
    /// The position that `from` stands for, which the checks go by.
    pub after: Mark,
    pub to: Option<Lsn>,
    pub mode: ReadMode,
    pub limits: PageLimits,
}

/// A page, as its reader decodes it.
pub struct Page {
    pub wire: v1::Page,
    pub changes: Vec<Change>,
    pub position: Position,
}

impl PageRead {
    /// A read of all changes after `lsn`.
    pub fn after(instances: Vec<Rc<Instance>>, lsn: Lsn) -> PageRead {
        let (from, after) = (Start::after_lsn(lsn), Mark::end_of(lsn));
        PageRead {
            instances,
            from,
            after,
            to: None,
            mode: ReadMode::All,
            limits: PageLimits::default(),
        }
    }

    pub fn start_at(&mut self, lsn: Lsn) {
        (self.from, self.after) = (Start::lsn(lsn), Mark::end_of(lsn.previous()));
    }

    pub fn go_on_from(&mut self, position: &Position) {
        (self.from, self.after) = (Start::position(position.to_token()), position.after);
    }

    pub fn selection(&self) -> Selection {
        let instances = self.instances.iter().map(|instance| instance.name.to_string()).collect();
        Selection { database: String::new(), instances }
    }

    pub fn read(&self, changes: &Changes) -> sillage_storage::fault::Result<Page> {
        let (from, to, limits) = (self.from.clone(), self.to.map(End::lsn), Some(self.limits));
        let (selection, mode, limits) = (self.selection(), self.mode, Limits::new(limits)?);
        let query = Query {
            filters: None,
            gap_stop: None,
            shards: None,
            selection,
            from,
            to,
            mode,
            limits,
        };
        let wire = v1::Page::decode(&changes.read(&query, 0)?.bytes[..]).expect("a page decodes");
        let position = Position::from_token(&wire.position)?;
        Ok(Page { changes: Change::all_of(&wire), position, wire })
    }
}

/// Checks a page of all changes.
pub fn page(ledger: &Ledger, ask: &PageRead, page: &Page) -> Verdict {
    let end = Mark::end_of(ask.to.unwrap_or(Lsn::MAX));
    let due: Vec<_> =
        ledger.changes(&ask.instances, ask.after, end).take(page.changes.len() + 1).collect();
    let (due, next) = due.split_at(page.changes.len().min(due.len()));
    ordered(ask.after, &page.changes)?;
    gapless(&page.changes, due)?;
    resumable(ledger, ask, page, next.first().copied())?;
    whole(ask.limits, page, next.first().copied())?;
    exact(&page.changes, due)
}

fn ordered(after: Mark, changes: &[Change]) -> Verdict {
    let marks = || changes.iter().map(Change::mark);
    let wrong = [after].into_iter().chain(marks()).zip(marks()).find(|(last, next)| last >= next);
    wrong.map_or(Ok(()), |(last, next)| Ordered.fails(format!("{next:?} comes after {last:?}")))
}

fn gapless(got: &[Change], due: &[&Change]) -> Verdict {
    let place = |change: &Change| (change.origin.lsn, change.seqval, change.instance.clone());
    Gapless.expects_all("the next change", got.iter().map(place), due.iter().copied().map(place))
}

fn exact(got: &[Change], due: &[&Change]) -> Verdict {
    Exact.expects_all("a change", got, due.iter().copied())
}

/// Checks the page's position. `next` is the first change of the range that the page lacks.
fn resumable(ledger: &Ledger, ask: &PageRead, page: &Page, next: Option<&Change>) -> Verdict {
    let (reached, last) =
        (page.position.after, page.changes.last().map_or(ask.after, Change::mark));
    Resumable.requires(reached >= last, || format!("{reached:?} lies before {last:?}"))?;
    let through: Lsn = page.wire.through_lsn.parse()?;
    if let Some(next) = next.map(Change::mark) {
        Resumable.requires(reached < next && through < next.lsn(), || {
            format!("the position {reached:?} has passed {next:?}, which was not delivered")
        })?;
    }
    Resumable.requires(reached.lsn().index() <= ledger.committed(), || {
        format!("the position {reached:?} is past the committed log")
    })?;
    Resumable.requires(!page.wire.more || reached > ask.after, || "a page stands still".into())?;
    let ends_early = ask.to.is_some_and(|to| through < to) && !page.wire.more;
    Gapless.requires(!ends_early, || format!("the range up to {:?} ends at {through}", ask.to))
}

/// Checks that a page keeps to its limits, and ends inside a transaction only if it must.
fn whole(limits: PageLimits, page: &Page, next: Option<&Change>) -> Verdict {
    let (rows, most_rows) = (page.changes.len(), limits.max_rows.unwrap_or(u32::MAX) as usize);
    let most_bytes = limits.max_bytes.unwrap_or(1 << 20) as usize;
    let bytes: usize = page.wire.changes.iter().map(Message::encoded_len).sum();
    Whole.requires(rows <= 1 || (rows <= most_rows && bytes <= most_bytes), || {
        format!("a page of {rows} changes and {bytes} bytes is over {limits:?}")
    })?;
    let last = page.changes.last().map(|change| change.origin.lsn);
    let cut_off = next.filter(|next| Some(next.origin.lsn) == last);
    Whole.expects("partial_transaction", page.wire.partial_transaction, cut_off.is_some())?;
    let Some(next) = cut_off else { return Ok(()) };
    let is_full = rows >= most_rows || bytes + 3 * rows + next.most_bytes() > most_bytes;
    Whole.requires(is_full && Some(page.changes[0].origin.lsn) == last, || {
        format!("a page ends inside {last:?}, which does not overflow it alone")
    })
}

/// Checks all the pages of one range of net changes.
pub fn net(ledger: &Ledger, ask: &PageRead, pages: &[(PageLimits, Page)]) -> Verdict {
    let Some((_, last)) = pages.last() else { return Ok(()) };
    let end = last.position.after;
    let got: Vec<_> = pages.iter().flat_map(|(_, page)| page.changes.iter().cloned()).collect();
    Net.requires(end >= ask.after && ask.to.is_none_or(|to| to == end.lsn()), || {
        format!("the range from {:?} to {:?} ends at {end:?}", ask.after, ask.to)
    })?;
    ordered(ask.after, &got)?;
    for instance in &ask.instances {
        let own = Vec::from_iter(got.iter().filter(|change| change.instance == instance.name));
        net_of_instance(ledger, ask, instance, end, own)?;
    }
    let is_asked = |change: &Change| ask.instances.iter().any(|one| one.name == change.instance);
    Net.requires(got.iter().all(is_asked), || "a change is of another instance".into())?;
    let mut delivered = 0;
    for (limits, page) in pages {
        delivered += page.changes.len();
        whole(*limits, page, got.get(delivered))?;
        if page.wire.more {
            Resumable.expects("the start inside a net range", page.position.after, ask.after)?;
        }
    }
    Ok(())
}

fn net_of_instance(
    ledger: &Ledger,
    ask: &PageRead,
    instance: &Rc<Instance>,
    end: Mark,
    got: Vec<&Change>,
) -> Verdict {
    let (one, is_event) =
        (std::slice::from_ref(instance), |change: &&Change| change.kind == ChangeKind::Schema);
    let (events, all): (Vec<_>, Vec<_>) = ledger.changes(one, ask.after, end).partition(is_event);
    let (got_events, got): (Vec<_>, Vec<_>) = got.into_iter().partition(is_event);
    Net.expects_all("the schema event", got_events, events.last().copied())?;
    let keys: BTreeSet<_> = got.iter().map(|change| change.key(instance)).collect();
    Net.expects("the number of keys", keys.len(), got.len())?;
    // Inside a transaction the table has no state of its own to start from.
    if ask.after == Mark::end_of(ask.after.lsn()) {
        let (first, last) = (ledger.at(ask.after.lsn()), ledger.at(end.lsn()));
        let (from, to) = (first.fields(instance), last.fields(instance));
        let mut rows = first.captured(instance);
        rows.retain(|row| !keys.contains(&pick(row, &instance.key)));
        rows.iter_mut().for_each(|row| *row = reshape(row, &from, &to));
        rows.extend(got.iter().filter_map(|change| change.after.clone()));
        rows.sort();
        Net.expects_all("a row at the end", rows, last.captured(instance))?;
    }
    match events.last() {
        None => Net.expects_all("a net change", got, &net_of(&all, one, ask.mode)),
        Some(last) => {
            got.iter().try_for_each(|one| Net.expects("a schema", &one.fields, &last.fields))
        }
    }
}

/// Checks that a page of a closed range reads the same a second time.
pub fn repeatable(first: &Page, again: &Page) -> Verdict {
    let bytes =
        |page: &Page| v1::Page { capture_stopped: false, ..page.wire.clone() }.encode_to_vec();
    Repeatable.requires(bytes(first) == bytes(again), || {
        format!("a page was {:?}, and is now {:?}", first.wire, again.wire)
    })
}

/// Checks that a table snapshot plus the changes after it equals `table`, a later read. The
/// snapshot has `rows`, with the columns `fields`.
pub fn seamless(
    instance: &Instance,
    (rows, mut fields): (&[Row], Rc<[Field]>),
    changes: &[Change],
    table: &[Row],
) -> Verdict {
    let captured = |rows: &[Row]| rows.iter().map(|row| instance.project(row)).collect();
    let (mut copy, mut table): (Vec<_>, Vec<_>) = (captured(rows), captured(table));
    for change in changes.iter().filter(|change| change.instance == instance.name) {
        if change.kind == ChangeKind::Schema {
            copy.iter_mut().for_each(|row| *row = reshape(row, &fields, &change.fields));
            fields = change.fields.clone();
        }
        if let Some(before) = &change.before {
            let Some(at) = copy.iter().position(|row| row == before) else {
                return Seamless.fails(format!("the copy lacks the row of {change:?}"));
            };
            copy.swap_remove(at);
        }
        copy.extend(change.after.clone());
    }
    copy.sort();
    table.sort();
    Seamless.expects_all("a row of the copy", copy, table)
}
