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
    Expr, Join, JoinConstraint, JoinOperator, TableAlias, TableFactor, TableWithJoins, Value,
};

use super::{
    Binder,
    calls::plain_arguments,
    coerce::{host_arguments, unify},
    columns::{as_stored, rename},
    joins::{Table, Tables},
    scope::Item,
    types::{is_integer, settle},
};
use crate::{
    CHANGETABLE, FromItem, Relation, Result,
    error::{instead, refuse_any, syntax, unsupported},
    plan::{Action, Input, Scalar},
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
            self.factor(tables, relation)?;
            let conditions = match constraint {
                JoinConstraint::On(condition) => conjuncts(self.test(condition)?),
                JoinConstraint::None if matches!(join_operator, JoinOperator::CrossJoin(_)) => {
                    Vec::new()
                }
                JoinConstraint::None => {
                    return Err(syntax("a JOIN has no condition; add ON").into());
                }
                JoinConstraint::Natural => return Err(instead("NATURAL JOIN", "write ON").into()),
                _ => return Err(instead("JOIN with USING", "write ON").into()),
            };
            match tables.items.last_mut().filter(|_| is_left) {
                Some(table) => table.outer = Some(conditions),
                None => tables.conditions.extend(conditions),
            }
        }
        Ok(())
    }

    fn factor(&mut self, tables: &mut Tables, factor: &TableFactor) -> Result<()> {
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
                    (version.is_some(), "FOR SYSTEM_TIME"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!partitions.is_empty() || json_path.is_some(), "a part of a table"),
                    (sample.is_some(), "TABLESAMPLE"),
                ])?;
                let (name, args) = (Name::of(name)?, args.as_ref());
                (alias, Some(name), args.map(|list| plain_arguments(&list.args)).transpose()?)
            }
            other => return Err(unsupported(format!("{other} in FROM")).into()),
        };
        let own = name.as_ref().map(|name| name.name.as_str());
        let label =
            alias.as_ref().map(|alias| alias.name.value.as_str()).or(own).unwrap_or_default();
        if let Some((_, relation)) = tables.target.take_if(|(target, _)| matches(target, label)) {
            return self.target(tables, label, relation);
        }
        self.scopes.current().is_hidden = true;
        let ((input, columns), reads) = self.with_reads(|this| match (factor, &name) {
            (TableFactor::Derived { subquery, .. }, _) => this.derived(subquery),
            (_, Some(name)) => this.input(name, arguments),
            _ => Err(unsupported(factor).into()),
        })?;
        self.scopes.current().is_hidden = false;
        let item = aliased(Item::new(label, columns), alias, &input)?;
        self.add(tables, item, input, !reads.is_empty())
    }

    /// Adds the table that an UPDATE or a DELETE writes.
    pub(super) fn target(
        &mut self,
        tables: &mut Tables,
        label: &str,
        relation: Arc<Relation>,
    ) -> Result<()> {
        let item = Item::new(label, relation.columns.clone());
        let input = Input::Relation { relation, arguments: Vec::new(), locate: true };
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

    /// Resolves a name in FROM: a CTE, `generate_series`, `CHANGETABLE`, or what the host has.
    fn input(
        &mut self,
        name: &Name,
        arguments: Option<Vec<&Expr>>,
    ) -> Result<(Input, Vec<Column>)> {
        let null = Expr::value(Value::Null);
        // Rebound to shorten its lifetime, so that it can borrow `null`.
        let mut arguments = arguments;
        let is = |wanted: &str| name.schema.is_none() && matches(&name.name, wanted);
        let mut name = name.clone();
        match &mut arguments {
            None => {
                if let Some(cte) = self.scopes.ctes.iter().rfind(|cte| is(&cte.name)) {
                    self.scopes.reads.extend(&cte.reads);
                    let input = Input::Query(cte.plan.clone(), self.scopes.stack.len() - cte.level);
                    return Ok((input, cte.columns.clone()));
                }
            }
            Some(arguments) if is("generate_series") => return self.series(arguments),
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
        match (self.cx.host.resolve(&name, self.cx.definer)?, arguments) {
            (FromItem::View { query, columns: names, given, owner }, None) => {
                self.cx.spend(query.len())?;
                let query = Script::parse_query(&query)?;
                let around = take(&mut self.scopes);
                let definer = self.cx.definer.replace(owner);
                let bound = self.query(&query).and_then(|plan| as_stored(plan, &given, &name));
                (self.scopes, self.cx.definer) = (around, definer);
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
                Ok((Input::Relation { relation, arguments, locate: false }, columns))
            }
            (_, None) => Err(misnamed("is a function; give its arguments in parentheses")),
            (_, Some(_)) => Err(misnamed("is no function; leave the parentheses out")),
        }
    }

    fn series(&mut self, arguments: &[&Expr]) -> Result<(Input, Vec<Column>)> {
        let step = Expr::value(Value::Number("1".into(), false));
        let given = arguments.iter().copied().chain((arguments.len() == 2).then_some(&step));
        let values = self.scalars(&Vec::from_iter(given))?;
        let (values, of) = unify(&mut self.cx, values, "42883", "generate_series")?;
        if values.len() != 3 || !is_integer(of.kind()) {
            return Err(instead("this generate_series", "give it two or three integers").into());
        }
        let kind = if of.kind() == T::Int16 { T::Int32 } else { of.kind() };
        let column = Column::new("generate_series", kind);
        Ok((Input::Series(values.into_iter().map(|value| value.scalar).collect()), vec![column]))
    }
}

/// Completes an item with its unique key, and with its columns' final names and types.
fn aliased(mut item: Item, alias: &Option<TableAlias>, input: &Input) -> Result<Item> {
    match input {
        Input::Series(_) => item.columns[0].name.clone_from(&item.label),
        Input::Relation { relation, .. } => {
            let key = relation.keys.first().filter(|key| key.unique && !key.skips_nulls);
            item.key = key.map(|key| key.columns.clone());
        }
        Input::Query(..) => item.columns.iter_mut().for_each(settle),
    }
    let names = alias.as_ref().map_or(&[][..], |alias| &alias.columns);
    rename(&mut item.columns, names.iter().map(|column| &*column.name.value)).map(|()| item)
}
