//! Queries around their SELECTs: WITH, VALUES, set operations, order and limits.

use std::sync::Arc;

use sillage_proto::{
    Error, excerpt, limits,
    name::matches,
    v1::{Column, ColumnType, TypeKind as T},
};
use sqlparser::ast::{
    self, Expr, LimitClause, OrderByExpr, OrderByKind, OrderBySort, Query, SetExpr, SetOperator,
    SetQuantifier, Value,
};

use super::{
    Binder, Named,
    keys::{sortable, united},
    scope::{Item, Scope},
};
use crate::{
    Result,
    error::{instead, misuse, refuse_any, syntax, unsupported},
    plan::{Body, Expression, Plan, Scalar, Sort},
    value::Casting,
};

/// What a query costs in depth, so that views nest about a hundred deep.
const QUERY_LEVELS: usize = 12;

/// Gives leading columns other names.
pub fn rename<'n>(
    columns: &mut [Column],
    names: impl ExactSizeIterator<Item = &'n str>,
) -> Result<()> {
    if names.len() > columns.len() {
        let message =
            format!("{} names are given for {} columns; give fewer", names.len(), columns.len());
        return Err(misuse("42P10", message).into());
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.name = name.into());
    Ok(())
}

pub fn check_width(columns: usize) -> Result<()> {
    if columns > 2 * limits::COLUMNS {
        let message = "a query has over 2,048 columns; leave some out";
        return Err(Error::limit(2 * limits::COLUMNS, message).into());
    }
    Ok(())
}

/// Without the parentheses around it.
pub fn bare(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// The place among `columns` that a number stands for, if `expr` is one.
pub fn ordinal(expr: &Expr, columns: usize) -> Result<Option<usize>> {
    let Expr::Value(ast::ValueWithSpan { value: Value::Number(number, _), .. }) = expr else {
        return Ok(None);
    };
    let place = number.parse().ok().filter(|place| (1..=columns).contains(place));
    let missing =
        || misuse("42P10", format!("there is no column number {}; count from 1", excerpt(number)));
    Ok(Some(place.ok_or_else(missing)? - 1))
}

pub fn sort(term: &OrderByExpr, place: usize) -> Result<Sort> {
    refuse_any(&[
        (term.with_fill.is_some(), "WITH FILL"),
        (matches!(term.options.sort, Some(OrderBySort::Using(_))), "ORDER BY with USING"),
    ])?;
    let descending = term.options.sort == Some(OrderBySort::Desc);
    Ok(Sort { place, descending, nulls_first: term.options.nulls_first.unwrap_or(descending) })
}

impl Binder<'_> {
    /// Binds a query whose columns of NULL or text may still meet a type.
    pub(super) fn open_query(&mut self, query: &Query) -> Result<Plan> {
        let named = self.named.len();
        let plan = self.deeper(QUERY_LEVELS, |this| this.clauses(query));
        self.named.truncate(named);
        plan
    }

    fn clauses(&mut self, query: &Query) -> Result<Plan> {
        let Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        if let Some(lock) = locks.first() {
            return Err(instead(lock, "leave it out: transactions are serializable").into());
        }
        if let Some(clause) = for_clause {
            return Err(unsupported(clause).into());
        }
        refuse_any(&[
            (with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
            (settings.is_some() || format_clause.is_some(), "SETTINGS or FORMAT"),
            (!pipe_operators.is_empty(), "the pipe operator"),
            (fetch.as_ref().is_some_and(|fetch| fetch.with_ties), "WITH TIES"),
            (fetch.as_ref().is_some_and(|fetch| fetch.percent), "PERCENT"),
        ])?;
        for part in with.iter().flat_map(|with| &with.cte_tables) {
            self.name_query(part)?;
        }
        let order = match order_by.as_ref().map(|order| (&order.kind, &order.interpolate)) {
            None => &[][..],
            Some((OrderByKind::Expressions(terms), None)) => terms,
            Some(_) => return Err(unsupported("ORDER BY ALL or INTERPOLATE").into()),
        };
        let mut plan = match &**body {
            SetExpr::Select(select) => self.select(select, order)?,
            other => {
                let plan = self.set(other)?;
                self.reorder(plan, order)?
            }
        };
        let (mut limit, offset) = match limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return Err(instead(other, "write LIMIT n OFFSET m").into()),
        };
        let one = Expr::value(Value::Number("1".into(), false));
        let fetched = fetch.as_ref().map(|fetch| fetch.quantity.as_ref().unwrap_or(&one));
        let limits = [plan.limit.is_some(), limit.is_some(), fetched.is_some()];
        if limits.into_iter().filter(|given| *given).count() > 1 {
            return Err(syntax("a query has two of TOP, LIMIT and FETCH; keep one").into());
        }
        limit = limit.or(fetched);
        plan.limit = limit.map(|limit| self.count(limit)).transpose()?.or(plan.limit);
        plan.offset = offset.map(|offset| self.count(offset)).transpose()?;
        Ok(plan)
    }

    pub(super) fn count(&mut self, expr: &Expr) -> Result<Scalar> {
        Ok(self.value(expr, Some(T::Int64.into()))?.scalar)
    }

    fn name_query(&mut self, part: &ast::Cte) -> Result<()> {
        let name = part.alias.name.value.clone();
        let (plan, reads) =
            self.watching(|this| this.query(&part.query)).map_err(|fault| match fault {
                // T-SQL has no word that marks a recursive one.
                sillage_storage::fault::Fault::Refused(error)
                    if error.reason == sillage_proto::Reason::UnknownTable
                        && error.message.contains(&format!(".{name}\"")) =>
                {
                    unsupported("a recursive WITH").into()
                }
                other => other,
            })?;
        let mut columns = plan.columns.clone();
        rename(&mut columns, part.alias.columns.iter().map(|column| &*column.name.value))?;
        // Each can read the one before it, which makes a chain.
        if self.named.len() >= limits::SQL_NESTING {
            return Err(crate::error::too_deep().into());
        }
        self.named.push(Named {
            name,
            columns,
            plan: Arc::new(plan),
            level: self.scopes.len(),
            reads,
        });
        Ok(())
    }

    fn set(&mut self, body: &SetExpr) -> Result<Plan> {
        match body {
            SetExpr::Select(select) => self.select(select, &[]),
            SetExpr::Query(query) => self.open_query(query),
            SetExpr::Values(values) => self.within(Scope::default(), |this| this.values(values)),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let all = match set_quantifier {
                    SetQuantifier::All => true,
                    SetQuantifier::Distinct | SetQuantifier::None => false,
                    other => return Err(unsupported(other).into()),
                };
                let sides = self.deeper(1, |this| Ok([this.set(left)?, this.set(right)?]))?;
                self.combine(sides, op, all)
            }
            SetExpr::Table(_) => Err(instead("TABLE", "write SELECT * FROM").into()),
            _ => Err(instead("a write after WITH", "put the WITH in its query").into()),
        }
    }

    fn combine(
        &mut self,
        [left, right]: [Plan; 2],
        operator: &SetOperator,
        all: bool,
    ) -> Result<Plan> {
        if left.columns.len() != right.columns.len() {
            let message =
                format!("the sides of {operator} differ in their columns; make them alike");
            return Err(syntax(message).into());
        }
        let mut types = Vec::new();
        for (a, b) in left.columns.iter().zip(&right.columns) {
            let compares = !all || *operator != SetOperator::Union;
            types.push(united([a, b], &operator.to_string(), compares)?);
        }
        self.spend(types.len())?;
        let left = self.retype(left, &types, Casting::Explicit)?;
        let columns = left.columns.clone();
        let sides = Box::new([left, self.retype(right, &types, Casting::Explicit)?]);
        let body = match operator {
            SetOperator::Union => Body::Union(sides),
            _ => Body::Overlap { sides, shared: *operator == SetOperator::Intersect, all },
        };
        Ok(Plan { distinct: !all, ..Plan::new(columns, body) })
    }

    fn values(&mut self, values: &ast::Values) -> Result<Plan> {
        let width = values.rows.first().map_or(0, |row| row.content.len());
        check_width(width)?;
        if width == 0 || values.rows.iter().any(|row| row.content.len() != width) {
            return Err(syntax("the rows of VALUES differ in length; make them alike").into());
        }
        let (mut columns, mut rows) = (Vec::new(), vec![Vec::new(); values.rows.len()]);
        for place in 0..width {
            let cells = values.rows.iter().map(|row| self.scalar(&row.content[place]));
            let cells = cells.collect::<Result<_>>()?;
            let (cells, of) = self.unify(cells, "42804", "VALUES")?;
            rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell.scalar));
            columns.push(Column::new(format!("column{}", place + 1), of));
        }
        Ok(Plan::new(columns, Body::Values(rows)))
    }

    /// Sorts the result of another query, by its columns alone.
    fn reorder(&mut self, mut plan: Plan, order: &[OrderByExpr]) -> Result<Plan> {
        if !plan.order.is_empty() || plan.limit.is_some() || plan.offset.is_some() {
            let item = Item::new("", plan.columns.clone());
            let outputs =
                (0..item.columns.len()).map(|place| item.column(place, 0).scalar).collect();
            plan = Plan::new(item.columns, Body::Project(Box::new(plan), outputs));
        }
        for term in order {
            let named = match bare(&term.expr) {
                Expr::Identifier(name) => {
                    plan.columns.iter().position(|c| matches(&c.name, &name.value))
                }
                other => ordinal(other, plan.columns.len())?,
            };
            let unnamed =
                || misuse("42P10", "this ORDER BY names no column of the result; name one");
            plan.order.push(sort(term, sortable(&plan.columns, named.ok_or_else(unnamed)?)?)?);
        }
        Ok(plan)
    }

    /// Converts a query's columns to types that they can be cast to.
    pub(super) fn retype(
        &mut self,
        mut plan: Plan,
        types: &[ColumnType],
        how: Casting,
    ) -> Result<Plan> {
        let (mut outputs, mut columns, mut changes) = (Vec::new(), plan.columns.clone(), false);
        let item = Item::new("", plan.columns.clone());
        for (place, (&to, column)) in types.iter().zip(&mut columns).enumerate() {
            let mut value = item.column(place, 0);
            self.check_zone(&value, to.kind())?;
            // A parameter learns its type only if it is converted where it stands.
            if let (Body::Select(select), T::Unspecified) = (&mut plan.body, value.kind()) {
                let open = Expression { scalar: select.outputs[place].clone(), of: value.of };
                (select.outputs[place], value.of) = (self.convert(open, to, how)?.scalar, to);
            }
            let Expression { scalar: converted, of } = self.convert(value, to, how)?;
            changes |= !matches!(converted, Scalar::Column(_));
            outputs.push(converted);
            column.set_type(of);
        }
        Ok(match changes {
            true => Plan::new(columns, Body::Project(Box::new(plan), outputs)),
            false => Plan { columns, ..plan },
        })
    }
}
