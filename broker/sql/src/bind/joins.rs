//! The join planner: chooses the order of a query's nested loops, and an access path for each.
//!
//! There are no statistics. The planner is greedy: the next loop is the item with the best access
//! path, given the loops outside it. An access path only narrows the rows, and every condition is
//! still tested, so a choice made here affects speed and never the result.

use std::{
    ops::{Bound::*, Range},
    sync::Arc,
};

use super::{context::Context, scope::Scope};
use crate::{
    Key, Relation, Result, keys,
    plan::{Access, Action, Candidates, Comparison, Input, Scalar, Select, Sort, Step, Wanted},
};

/// The planner's input: the FROM items of one query, and the conditions on them.
#[derive(Default)]
pub struct Tables {
    /// In the same order as the items of the query's scope.
    pub items: Vec<Table>,
    /// The conjuncts of WHERE, and of the ON of each inner join.
    pub conditions: Vec<Scalar>,
    /// For an UPDATE or a DELETE whose FROM lists its target: the target's label and relation,
    /// until that item has been bound.
    pub target: Option<(String, Arc<Relation>)>,
}

/// A FROM item, as the planner sees it.
pub struct Table {
    pub input: Input,
    pub slots: Range<usize>,
    /// Whether the item is correlated: its rows differ from one row of an outer query to the next.
    pub varies: bool,
    /// The conjuncts of ON, if the item is the right side of a left join.
    pub outer: Option<Vec<Scalar>>,
}

/// A set of a query's FROM items, one bit for each.
type Items = u64;

/// A condition in a form that an access path can use: `own`, which reads only `item`, is compared
/// with something that is known once the items in `needs` have been placed.
struct Term<'a> {
    item: usize,
    own: &'a Scalar,
    needs: Items,
    relates: Relates<'a>,
}

enum Relates<'a> {
    To(Comparison, &'a Scalar),
    Among(&'a Action),
}

struct Planner<'a> {
    tables: &'a [Table],
    terms: Vec<Term<'a>>,
}

fn items_of(tables: &[Table], scalar: &Scalar) -> Items {
    let mut items = 0;
    scalar.each_slot(&mut |slot| {
        let item = tables.iter().position(|table| slot.up == 0 && table.slots.contains(&slot.at));
        items |= item.map_or(0, |item| 1 << item);
    });
    items
}

impl<'a> Planner<'a> {
    fn new(tables: &'a [Table], conditions: &'a [Scalar]) -> Planner<'a> {
        let mut planner = Planner { tables, terms: Vec::new() };
        conditions.iter().for_each(|condition| planner.read(condition, None));
        for (n, table) in tables.iter().enumerate() {
            table.outer.iter().flatten().for_each(|condition| planner.read(condition, Some(n)));
        }
        planner
    }

    /// Adds the terms of a condition. `join` is the left join whose ON it belongs to, if any. The
    /// right side of a left join is narrowed only by that join's own conditions.
    fn read(&mut self, condition: &'a Scalar, join: Option<usize>) {
        let Scalar::Apply(action, operands) = condition else { return };
        let readings = match (action, &operands[..]) {
            _ if condition.is_volatile() => return,
            (Action::Compare(how), [a, b]) => {
                vec![(a, Relates::To(*how, b)), (b, Relates::To(how.mirrored(), a))]
            }
            (Action::Among(_), [own]) => vec![(own, Relates::Among(action))],
            (Action::Subquery(query, Wanted::Any(Comparison::Equal)), [own])
                if query.value.reads.is_empty() =>
            {
                vec![(own, Relates::Among(action))]
            }
            _ => return,
        };
        for (own, relates) in readings {
            let (items, is_local) = (items_of(self.tables, own), !own.reads(|slot| slot.up > 0));
            let item = items.trailing_zeros() as usize;
            if items.is_power_of_two()
                && is_local
                && join == self.tables[item].outer.as_ref().map(|_| item)
            {
                let needs = match relates {
                    Relates::To(_, other) => items_of(self.tables, other),
                    Relates::Among(_) => 0,
                };
                self.terms.push(Term { item, own, needs, relates });
            }
        }
    }

    fn usable(&self, item: usize, placed: Items) -> impl Iterator<Item = &Term<'a>> {
        self.terms.iter().filter(move |term| term.item == item && term.needs & !placed == 0)
    }

    /// The best seek by the relation's key `n`, and its score. A higher score is better.
    fn seek(
        &self,
        item: usize,
        placed: Items,
        relation: &Relation,
        n: usize,
    ) -> Option<(usize, Access)> {
        let key = &relation.keys[n];
        let (mut equal, mut low, mut high) = (Vec::new(), Unbounded, Unbounded);
        for &place in &key.columns {
            let column = Scalar::column(self.tables[item].slots.start + place);
            let terms = || {
                let own = self.usable(item, placed).filter(|term| *term.own == column);
                own.map(|term| &term.relates)
            };
            let one = terms().find_map(|relates| match relates {
                Relates::To(Comparison::Equal, value) => Some(Candidates::One((*value).clone())),
                _ => None,
            });
            // Only one column may have a list, as the seeks for two would multiply.
            let has_list = equal.iter().any(|values| !matches!(values, Candidates::One(_)));
            let list = || {
                terms().filter(|_| !has_list).find_map(|relates| match relates {
                    Relates::Among(Action::Among(list)) => Some(Candidates::List(list.clone())),
                    Relates::Among(Action::Subquery(query, _)) => {
                        Some(Candidates::Query(query.value.clone()))
                    }
                    _ => None,
                })
            };
            if let Some(values) = one.or_else(list) {
                equal.push(values);
                continue;
            }
            for relates in terms() {
                let &Relates::To(how, value) = relates else { continue };
                match (how, &low, &high) {
                    (Comparison::Greater, Unbounded, _) => low = Excluded(value.clone()),
                    (Comparison::GreaterOrEqual, Unbounded, _) => low = Included(value.clone()),
                    (Comparison::Less, _, Unbounded) => high = Excluded(value.clone()),
                    (Comparison::LessOrEqual, _, Unbounded) => high = Included(value.clone()),
                    _ => {}
                }
            }
            break;
        }
        let is_ranged = low != Unbounded || high != Unbounded;
        let bound = equal.len() + usize::from(is_ranged);
        let score = match equal.len() {
            all if all == key.columns.len() && key.unique => 10_000,
            0 => 1,
            some => 2 + 2 * some + usize::from(is_ranged),
        };
        (bound > 0 && is_complete(relation, key, bound))
            .then_some((score, Access::Seek { key: n, equal, low, high }))
    }

    /// The best access path for `item` inside the loops that are `placed`, and its score.
    fn access(&self, item: usize, placed: Items) -> (usize, Access) {
        let table = &self.tables[item];
        let mut best = (0, Access::All);
        if let Input::Relation { relation, .. } = &table.input {
            let seeks =
                (0..relation.keys.len()).rev().filter_map(|n| self.seek(item, placed, relation, n));
            best = seeks.max_by_key(|(score, _)| *score).unwrap_or(best);
        }
        let (mut build, mut probe) = (Vec::new(), Vec::new());
        for term in self.usable(item, placed) {
            let Relates::To(Comparison::Equal, other) = term.relates else { continue };
            if other.reads(|_| true) {
                build.push(term.own.clone());
                probe.push(other.clone());
            }
        }
        let is_costly = placed != 0 && !matches!(table.input, Input::Relation { .. });
        match best.0 {
            ..2 if !table.varies && !build.is_empty() => (2, Access::Hash { build, probe }),
            0 if !table.varies && is_costly => (0, Access::Hash { build, probe }),
            _ => best,
        }
    }

    fn order(&self, cx: &mut Context) -> Result<Vec<(usize, Access)>> {
        let (count, mut placed, mut order) = (self.tables.len(), 0, Vec::new());
        let open = |placed: Items| {
            let is_ready =
                move |n: usize| self.tables[n].outer.is_none() || !placed & ((1 << n) - 1) == 0;
            (0..count).rev().filter(move |&n| placed & 1 << n == 0 && is_ready(n))
        };
        while order.len() < count {
            cx.spend(count * self.terms.len() / 4)?;
            // The outermost loop should also let the next one seek.
            let next = |n: usize| open(1 << n).map(|other| self.access(other, 1 << n).0).max();
            let worth = |&n: &usize| (self.access(n, placed).0, (placed == 0).then(|| next(n)));
            let Some(item) = open(placed).max_by_key(worth) else { break };
            order.push((item, self.access(item, placed).1));
            placed |= 1 << item;
        }
        Ok(order)
    }
}

/// Whether a seek that binds the first `bound` columns of a key misses no row that matches.
fn is_complete(relation: &Relation, key: &Key, bound: usize) -> bool {
    key.columns.iter().all(|&place| keys::has_one_form(&relation.columns[place]))
        && (!key.skips_nulls
            || key.columns[bound..].iter().all(|&place| relation.columns[place].not_null))
}

/// Plans the loops of a SELECT, and tests each condition in the outermost loop that can. The caller
/// has bound all else that reads the items, and fills in the grouping and the outputs.
pub fn join(cx: &mut Context, scope: &Scope, tables: Tables) -> Result<Select> {
    let Tables { items, conditions, .. } = tables;
    let order = Planner::new(&items, &conditions).order(cx)?;
    let all = order.iter().fold(0, |all, (item, _)| all | 1 << item);
    let needs = |condition: &Scalar| {
        if condition.is_volatile() { all } else { items_of(&items, condition) }
    };
    let mut waiting: Vec<_> = conditions.into_iter().map(|c| (needs(&c), c)).collect();
    let mut take = |placed: Items| -> Vec<Scalar> {
        waiting.extract_if(.., |(needs, _)| *needs & !placed == 0).map(|(_, c)| c).collect()
    };
    let (gate, mut placed, mut steps) = (take(0), 0, Vec::new());
    let mut tables: Vec<_> = items.into_iter().map(Some).collect();
    for (item, access) in order {
        let Table { mut input, slots, outer, .. } =
            tables[item].take().expect("each is placed once");
        if let Input::Relation { used, .. } = &mut input {
            used.clone_from(&scope.items[item].used);
        }
        placed |= 1 << item;
        let (on, outer) = match outer {
            Some(on) => (on, Some(take(placed))),
            None => (take(placed), None),
        };
        steps.push(Step { input, slots, access, on, outer });
    }
    Ok(Select {
        width: scope.width,
        gate,
        steps,
        group: None,
        computed: Vec::new(),
        outputs: Vec::new(),
    })
}

/// Tries to satisfy `order` with a key of the outermost loop. Returns whether that makes a sort
/// needless.
pub fn take_order(select: &mut Select, order: &[Sort]) -> bool {
    let can_order = select.group.is_none() && select.computed.is_empty() && !order.is_empty();
    let Some(step) = select.steps.first_mut().filter(|_| can_order) else { return false };
    let Input::Relation { relation, .. } = &step.input else { return false };
    let gives = |key: &Key, fixed: usize| {
        let is_next = |(sort, &place): (&Sort, &usize)| {
            let column = Scalar::column(step.slots.start + place);
            !sort.descending
                && relation.columns[place].not_null
                && keys::is_in_order(&relation.columns[place])
                && select.outputs[sort.place] == column
        };
        let starts = |columns: &[usize]| {
            order.len() <= columns.len() && order.iter().zip(columns).all(is_next)
        };
        (0..=fixed).any(|skipped| starts(&key.columns[skipped..]))
    };
    match &step.access {
        Access::Seek { key, equal, .. } => {
            let fixed =
                equal.iter().take_while(|values| matches!(values, Candidates::One(_))).count();
            gives(&relation.keys[*key], fixed)
        }
        Access::All => {
            let serves = |key| gives(key, 0) && is_complete(relation, key, 0);
            let key = relation.keys.iter().position(serves);
            let seek =
                |key| Access::Seek { key, equal: Vec::new(), low: Unbounded, high: Unbounded };
            key.map(|key| step.access = seek(key)).is_some()
        }
        Access::Hash { .. } => false,
    }
}
