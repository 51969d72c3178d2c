//! Binds FROM and WHERE. Each table, view, subquery or table function becomes an item of the
//! current scope, and an input for the join planner. A view is parsed and bound in place, with its
//! owner's rights, and sees none of the names around it.

use std::{mem::take, sync::Arc};

use sillage_proto::{
    excerpt,
    name::matches,
    v1::{Column, TypeKind as T},
};
use sqlparser::ast::{
    Expr, Join, JoinConstraint, JoinOperator, ObjectName, TableAlias, TableFactor, TableVersion,
    TableWithJoins, Value,
};

use super::{
    Binder,
    arrays::{set_call, set_function},
    calls::{builtin_name, plain_arguments},
    coerce::host_arguments,
    columns::{as_stored, rename},
    context::Context,
    joins::{Table, Tables},
    moment,
    operators::compare,
    scope::{Item, Scope, unknown_column},
    types::{common, needs_no_cast, settle},
};
use crate::{
    CHANGETABLE, FromItem, Relation, Result, When,
    error::{instead, misuse, refuse_any, syntax, unsupported},
    plan::{Action, Comparison, Input, Scalar},
    syntax::{Name, Script},
};

/// Splits a condition at its ANDs.
fn conjuncts(condition: Scalar) -> Vec<Scalar> {
    let (mut open, mut found) = (vec![condition], Vec::new());
    while let Some(condition) = open.pop() {
        match condition {
            Scalar::Apply(Action::And, operands) => open.extend(operands.into_iter().rev()),
            other => found.push(other),
        }
    }
    found
}

impl Binder<'_> {
    /// Binds the items of `from` and the WHERE `condition`, and adds both to `tables`.
    pub(super) fn tables(
        &mut self,
        tables: &mut Tables,
        from: &[TableWithJoins],
        condition: Option<&Expr>,
    ) -> Result<()> {
        from.iter().try_for_each(|item| self.joined(tables, item))?;
        if let Some(condition) = condition {
            tables.conditions.extend(conjuncts(self.test(condition)?));
        }
        Ok(())
    }

    /// Binds one item, and the items that are joined to it.
    fn joined(&mut self, tables: &mut Tables, item: &TableWithJoins) -> Result<()> {
        let first = self.scopes.current().visible.len();
        self.factor(tables, &item.relation)?;
        for Join { relation, global: _, join_operator } in &item.joins {
            let (constraint, is_left) = match join_operator {
                JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => {
                    (on, false)
                }
                JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (on, true),
                JoinOperator::Right(_) | JoinOperator::RightOuter(_) => {
                    return Err(instead("RIGHT JOIN", "swap its sides for a LEFT JOIN").into());
                }
                JoinOperator::FullOuter(_) => {
                    return Err(instead("FULL JOIN", "UNION two LEFT JOINs").into());
                }
                JoinOperator::CrossApply | JoinOperator::OuterApply => {
                    return Err(unsupported("APPLY").into());
                }
                _ => return Err(instead("this kind of JOIN", "use an inner or a left one").into()),
            };
            let is_nested = matches!(relation, TableFactor::NestedJoin { .. });
            refuse_any(&[(is_left && is_nested, "a join in parentheses after LEFT JOIN")])?;
            let middle = self.scopes.current().visible.len();
            self.factor(tables, relation)?;
            let conditions = match constraint {
                JoinConstraint::On(condition) => conjuncts(self.test(condition)?),
                JoinConstraint::None if matches!(join_operator, JoinOperator::CrossJoin(_)) => {
                    Vec::new()
                }
                JoinConstraint::None => {
                    return Err(syntax("a JOIN has no condition; add ON").into());
                }
                JoinConstraint::Using(names) => {
                    using(&mut self.cx, self.scopes.current(), names, (first, middle))?
                }
                JoinConstraint::Natural => {
                    return Err(instead("NATURAL JOIN", "write USING").into());
                }
                JoinConstraint::UsingAlias(..) => {
                    return Err(unsupported("an alias of USING").into());
                }
            };
            match tables.items.last_mut().filter(|_| is_left) {
                Some(table) => table.outer = Some(conditions),
                None => tables.conditions.extend(conditions),
            }
        }
        Ok(())
    }

    fn factor(&mut self, tables: &mut Tables, factor: &TableFactor) -> Result<()> {
        let (mut when, mut is_numbered) = (None, false);
        let (alias, name, arguments) = match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.deeper(1, |this| this.joined(tables, table_with_joins));
            }
            TableFactor::Derived { lateral: false, alias, sample: None, .. } => (alias, None, None),
            TableFactor::Derived { lateral: true, .. } | TableFactor::Function { .. } => {
                return Err(unsupported("LATERAL").into());
            }
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_directives,
                inheritance: _,
            } => {
                // No read waits for a lock, so NOLOCK changes nothing.
                let is_met = |hint: &Expr| hint.to_string().eq_ignore_ascii_case("nolock");
                let has_hint = !with_hints.iter().all(is_met) || !index_directives.is_empty();
                refuse_any(&[
                    (has_hint, "a table hint"),
                    (!partitions.is_empty() || json_path.is_some(), "a part of a table"),
                    (sample.is_some(), "TABLESAMPLE"),
                ])?;
                (when, is_numbered) =
                    (version.as_ref().map(|own| self.when(own)).transpose()?, *with_ordinality);
                let (name, args) = (Name::of(name)?, args.as_ref());
                (alias, Some(name), args.map(|list| plain_arguments(&list.args)).transpose()?)
            }
            other => return Err(unsupported(format!("{other} in FROM")).into()),
        };
        let own = name.as_ref().map(|name| name.name.as_str());
        let label =
            alias.as_ref().map(|alias| alias.name.value.as_str()).or(own).unwrap_or_default();
        if let Some((_, relation)) = tables.target.take_if(|(target, _)| matches(target, label)) {
            refuse_any(&[(when.is_some(), "a write to the past")])?;
            return self.target(tables, label, relation);
        }
        self.scopes.current().is_hidden = true;
        let ((input, mut columns), reads) = self.with_reads(|this| match (factor, &name) {
            (TableFactor::Derived { subquery, .. }, _) => this.derived(subquery),
            (_, Some(name)) => this.input(name, arguments, when),
            _ => Err(unsupported(factor).into()),
        })?;
        self.scopes.current().is_hidden = false;
        refuse_any(&[(is_numbered && !matches!(input, Input::Set(_)), "WITH ORDINALITY here")])?;
        columns.extend(is_numbered.then(|| Column::new("ordinality", T::Int64)));
        let item = aliased(Item::new(label, columns), alias, &input)?;
        self.add(tables, item, input, !reads.is_empty())
    }

    fn when(&mut self, version: &TableVersion) -> Result<When> {
        refuse_any(&[(
            self.cx.when.is_some(),
            "FOR SYSTEM_TIME of a view that has one of its own",
        )])?;
        let moment = match version {
            TableVersion::ForSystemTimeAsOf(moment) => moment,
            // The lexer has made this of `FOR SYSTEM_TIME ALL`.
            TableVersion::Function(_) => return Ok(When::All),
            other => return Err(instead(other, "write FOR SYSTEM_TIME AS OF").into()),
        };
        let (moment, reads) = self.with_reads(|this| this.value(moment, None))?;
        refuse_any(&[(!reads.is_empty(), "a moment that differs from row to row")])?;
        moment::evaluate(&mut self.cx, moment)
    }

    /// Adds the table that an UPDATE or a DELETE writes.
    pub(super) fn target(
        &mut self,
        tables: &mut Tables,
        label: &str,
        relation: Arc<Relation>,
    ) -> Result<()> {
        let item = Item::new(label, relation.columns.clone());
        let input =
            Input::Relation { relation, arguments: Vec::new(), locate: true, used: Vec::new() };
        self.add(tables, item, input, false)
    }

    fn add(&mut self, tables: &mut Tables, item: Item, input: Input, varies: bool) -> Result<()> {
        self.cx.spend(item.columns.len())?;
        let scope = self.scopes.current();
        let start = scope.width;
        scope.add(item)?;
        scope.width += usize::from(matches!(input, Input::Relation { locate: true, .. }));
        tables.items.push(Table { input, slots: start..scope.width, varies, outer: None });
        Ok(())
    }

    fn derived(&mut self, query: &sqlparser::ast::Query) -> Result<(Input, Vec<Column>)> {
        let plan = self.query(query)?;
        let columns = plan.columns.clone();
        Ok((Input::Query(Arc::new(plan), 0), columns))
    }

    /// Resolves a name in FROM: a CTE, a set-returning function, `CHANGETABLE`, or what the host has.
    fn input(
        &mut self,
        name: &Name,
        arguments: Option<Vec<&Expr>>,
        when: Option<When>,
    ) -> Result<(Input, Vec<Column>)> {
        let timeless =
            || refuse_any(&[(when.is_some(), "FOR SYSTEM_TIME of anything but a table or a view")]);
        let (set, when) =
            (builtin_name(name).and_then(|word| set_function(&word)), when.or(self.cx.when));
        let null = Expr::value(Value::Null);
        // Rebound to shorten its lifetime, so that it can borrow `null`.
        let mut arguments = arguments;
        let is = |wanted: &str| name.schema.is_none() && matches(&name.name, wanted);
        let mut name = name.clone();
        match &mut arguments {
            None => {
                if let Some(cte) = self.scopes.ctes.iter().rfind(|cte| is(&cte.name)) {
                    timeless()?;
                    self.scopes.reads.extend(&cte.reads);
                    let input = Input::Query(cte.plan.clone(), self.scopes.stack.len() - cte.level);
                    return Ok((input, cte.columns.clone()));
                }
            }
            Some(arguments) if let Some(function) = set => {
                timeless()?;
                let values = self.scalars(arguments)?;
                let (call, of) = set_call(&mut self.cx, (&name.name, function), values)?;
                return Ok((Input::Set(call), vec![Column::new(&name.name, of)]));
            }
            // The host is asked for `changetable.<table>`.
            Some(arguments) if is("changetable") && !arguments.is_empty() => {
                // SQL Server's versions are numbers, where 0 means from the start, as NULL does
                // here.
                let is_zero =
                    |seen: &Expr| matches!(seen, Expr::Value(zero) if zero.to_string() == "0");
                arguments.iter_mut().filter(|seen| is_zero(seen)).for_each(|seen| *seen = &null);
                let table = match arguments.remove(0) {
                    Expr::Identifier(name) => Name::new(&[name])?,
                    Expr::CompoundIdentifier(parts) => Name::new(&Vec::from_iter(parts))?,
                    _ => return Err(syntax("write CHANGETABLE(CHANGES table, lsn)").into()),
                };
                let schema = Some(CHANGETABLE.into());
                name = Name { schema, name: table.table().to_string(), ..table };
            }
            Some(_) => {}
        }
        let misnamed = |what: &str| syntax(format!("{} {what}", excerpt(&name.name))).into();
        match (self.cx.host.resolve(&name, self.cx.definer, when)?, arguments) {
            (FromItem::View { query, columns: names, given, owner }, None) => {
                self.cx.spend(query.len())?;
                let query = Script::parse_query(&query)?;
                let around = take(&mut self.scopes);
                let definer = self.cx.definer.replace(owner);
                refuse_any(&[(matches!(when, Some(When::All)), "FOR SYSTEM_TIME ALL of a view")])?;
                let outer = std::mem::replace(&mut self.cx.when, when);
                let bound = self.query(&query).and_then(|plan| as_stored(plan, &given, &name));
                (self.scopes, self.cx.definer, self.cx.when) = (around, definer, outer);
                let plan = bound?;
                let (mut columns, input) = (plan.columns.clone(), Input::Query(Arc::new(plan), 0));
                rename(&mut columns, names.iter().map(String::as_str)).map(|()| (input, columns))
            }
            (FromItem::Relation(relation), given)
                if given.is_some() == relation.parameters.is_some() =>
            {
                let kinds = relation.parameters.as_deref().unwrap_or_default();
                let values = self.scalars(&given.unwrap_or_default())?;
                let arguments = host_arguments(&mut self.cx, &name.name, values, kinds)?;
                let arguments = arguments.into_iter().map(|argument| argument.scalar).collect();
                let columns = relation.columns.clone();
                Ok((
                    Input::Relation { relation, arguments, locate: false, used: Vec::new() },
                    columns,
                ))
            }
            (_, None) => Err(misnamed("is a function; give its arguments in parentheses")),
            (_, Some(_)) => Err(misnamed("is no function; leave the parentheses out")),
        }
    }
}

/// The conditions of `USING`. The left side's columns are the visible ones from `first` up to `middle`, and the
/// right side's are the rest. Each pair becomes one column, which is the left side's and comes first.
fn using(
    cx: &mut Context,
    scope: &mut Scope,
    names: &[ObjectName],
    (first, middle): (usize, usize),
) -> Result<Vec<Scalar>> {
    let right = scope.visible.split_off(middle);
    let (mut sides, mut conditions) = ([scope.visible.split_off(first), right], Vec::new());
    for name in names {
        let name = Name::of(name)?.to_string();
        let pair = sides
            .each_mut()
            .map(|side| Vec::from_iter(side.extract_if(.., |own| scope.is_named(*own, &name))));
        let (&[left], &[right]) = (&pair[0][..], &pair[1][..]) else {
            let message =
                format!("a side of USING has many columns named {}; write ON", excerpt(&name));
            return Err(if pair.iter().any(Vec::is_empty) {
                unknown_column(&name)
            } else {
                misuse("42702", message)
            }
            .into());
        };
        let pair = [left, right].map(|(item, place)| scope.items[item].refer(place, 0, false));
        let wider = common(pair[0].of, pair[1].of)
            .filter(|&to| to.kind != pair[0].of.kind || !needs_no_cast(pair[0].of, to));
        scope.items[left.0].widened.extend(wider.map(|to| (left.1, to)));
        conditions.push(compare(cx, pair, Comparison::Equal)?.scalar);
        scope.visible.push(left);
    }
    scope.visible.extend(sides.concat());
    Ok(conditions)
}

/// Completes an item with its unique key, and with its columns' final names and types.
fn aliased(mut item: Item, alias: &Option<TableAlias>, input: &Input) -> Result<Item> {
    match input {
        Input::Set(_) => item.columns[0].name.clone_from(&item.label),
        Input::Relation { relation, .. } => {
            let key = relation.keys.first().filter(|key| key.unique && !key.skips_nulls);
            item.key = key.map(|key| key.columns.clone());
        }
        Input::Query(..) => item.columns.iter_mut().for_each(settle),
    }
    let names = alias.as_ref().map_or(&[][..], |alias| &alias.columns);
    rename(&mut item.columns, names.iter().map(|column| &*column.name.value)).map(|()| item)
}
