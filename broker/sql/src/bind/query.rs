//! Binds queries: WITH, set operations, VALUES and limits, and the projection, grouping and order
//! of each SELECT. sqlparser's `Query` and `Select` are destructured in full, so that a clause
//! which sqlparser adds cannot be ignored by accident.

use std::sync::Arc;

use sillage_proto::{
    Reason, excerpt, limits,
    name::matches,
    v1::{Column, ColumnType, TypeKind as T},
};
use sillage_storage::fault::Fault;
use sqlparser::ast::{
    self, BinaryOperator, Distinct, Expr, GroupByExpr, LimitClause, OrderByExpr, OrderByKind,
    Query, SelectFlavor, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, SetQuantifier,
    TopQuantity, Value, WildcardAdditionalOptions,
};

use super::{
    Binder,
    aggregates::check_grouped,
    coerce::unify,
    columns::{check_distinct, check_width, combine, ordinal, rename, reorder, sort},
    joins::{Tables, join, take_order},
    scope::{Allows, Cte, Scope, unknown_label},
};
use crate::{
    Datum, Result,
    error::{instead, misuse, refuse_any, syntax, too_deep, unsupported},
    plan::{Body, Computed, Expression, Group, Plan, Scalar, Select, Sort},
    syntax::{Name, bare, script_label},
    value::comparable::{check_equality, check_order},
};

/// What one query counts towards the depth limit, so that views nest about a hundred deep.
const QUERY_LEVELS: usize = 12;

impl Binder<'_> {
    /// Binds a query, but leaves its columns of NULL or text literals untyped, for the caller to
    /// coerce.
    pub(super) fn open_query(&mut self, query: &Query) -> Result<Plan> {
        let ctes = self.scopes.ctes.len();
        let plan = self.deeper(QUERY_LEVELS, |this| this.clauses(query));
        self.scopes.ctes.truncate(ctes);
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
            other => reorder(self.set(other)?, order)?,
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

    /// Binds the row count of TOP, LIMIT, FETCH or OFFSET.
    fn count(&mut self, expr: &Expr) -> Result<Scalar> {
        Ok(self.value(expr, Some(T::Int64.into()))?.scalar)
    }

    /// Binds one query of a WITH, and brings its name into scope.
    fn name_query(&mut self, part: &ast::Cte) -> Result<()> {
        let name = part.alias.name.value.clone();
        let (plan, reads) =
            self.with_reads(|this| this.query(&part.query)).map_err(|fault| match fault {
                // T-SQL has no RECURSIVE, so a recursive CTE shows only as an unknown table.
                Fault::Refused(error)
                    if error.reason == Reason::UnknownTable
                        && error.message.contains(&format!(".{name}\"")) =>
                {
                    unsupported("a recursive WITH").into()
                }
                other => other,
            })?;
        let mut columns = plan.columns.clone();
        rename(&mut columns, part.alias.columns.iter().map(|column| &*column.name.value))?;
        // Each CTE can read the one before it, so their number bounds the depth of the plan.
        if self.scopes.ctes.len() >= limits::SQL_NESTING {
            return Err(too_deep().into());
        }
        let level = self.scopes.stack.len();
        self.scopes.ctes.push(Cte { name, columns, plan: Arc::new(plan), level, reads });
        Ok(())
    }

    /// Binds the body of a query, or one side of a set operation.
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
                combine(&mut self.cx, sides, op, all)
            }
            SetExpr::Table(_) => Err(instead("TABLE", "write SELECT * FROM").into()),
            _ => Err(instead("a write after WITH", "put the WITH in its query").into()),
        }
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
            let (cells, of) = unify(&mut self.cx, cells, "42804", "VALUES")?;
            rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell.scalar));
            columns.push(Column::new(format!("column{}", place + 1), of));
        }
        Ok(Plan::new(columns, Body::Values(rows)))
    }

    fn select(&mut self, select: &ast::Select, order: &[OrderByExpr]) -> Result<Plan> {
        refuse_unsupported(select)?;
        let mut plan = self.within(Scope::default(), |this| this.select_within(select, order))?;
        plan.limit = match select.top.as_ref().and_then(|top| top.quantity.as_ref()) {
            Some(TopQuantity::Expr(expr)) => Some(self.count(expr)?),
            Some(&TopQuantity::Constant(n)) => {
                Some(Scalar::Constant(Datum::Int(n.min(i64::MAX as u64) as i64)))
            }
            None => None,
        };
        Ok(plan)
    }

    fn select_within(&mut self, select: &ast::Select, order: &[OrderByExpr]) -> Result<Plan> {
        let mut tables = Tables::default();
        self.tables(&mut tables, &select.from, select.selection.as_ref())?;
        let scope = self.scopes.current();
        (scope.allows, scope.windows) = (Allows::Sets, select.named_window.clone());
        let (columns, outputs) = self.projection(&select.projection)?;
        let mut outputs: Vec<_> = outputs.into_iter().map(|output| output.scalar).collect();
        let distinct = select.distinct == Some(Distinct::Distinct);
        let mut sorts = Vec::new();
        for term in order {
            let (place, of) = self.output_place(bare(&term.expr), &columns, &mut outputs)?;
            check_order(of)?;
            sorts.push(sort(term, place)?);
            check_width(outputs.len())?;
        }
        if distinct && outputs.len() > columns.len() {
            let message = "with DISTINCT, ORDER BY can name only what is selected; select it too";
            return Err(misuse("42P10", message).into());
        }
        let distinct_on = match &select.distinct {
            Some(Distinct::On(keys)) => {
                self.distinct_places(keys, &sorts, &columns, &mut outputs)?
            }
            _ => Vec::new(),
        };
        self.scopes.current().allows = Allows::Aggregates;
        let having = select.having.as_ref().map(|having| self.test(having)).transpose()?;
        self.scopes.current().allows = Allows::Nothing;
        let computed = std::mem::take(&mut self.scopes.current().computed);
        check_distinct(&columns, distinct)?;
        let keys = self.group_keys(&select.group_by, &columns, &outputs)?;
        let mut group = None;
        if !keys.is_empty()
            || computed.iter().any(|own| matches!(own, Computed::Aggregate(_)))
            || having.is_some()
        {
            let later = computed.iter().flat_map(|own| match own {
                Computed::Aggregate(_) => Vec::new(),
                Computed::Window(window) => window.scalars().collect(),
                Computed::Set(call) => call.operands.iter().collect(),
            });
            for output in outputs.iter().chain(&having).chain(later) {
                check_grouped(&mut self.cx, self.scopes.current(), output, &keys)?;
            }
            group = Some(Group { keys, having });
        }
        let loops = join(&mut self.cx, self.scopes.current(), tables)?;
        let mut select = Select { group, computed, outputs, ..loops };
        if take_order(&mut select, &sorts) {
            sorts.clear();
        }
        Ok(Plan {
            distinct,
            distinct_on,
            order: sorts,
            ..Plan::new(columns, Body::Select(Box::new(select)))
        })
    }

    /// Binds a select list, or RETURNING.
    pub(super) fn projection(
        &mut self,
        items: &[SelectItem],
    ) -> Result<(Vec<Column>, Vec<Expression>)> {
        let mut outputs = Vec::new();
        for item in items {
            match item {
                SelectItem::Wildcard(options) => self.star(None, options, &mut outputs)?,
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) => self.star(Some(&Name::of(name)?.name), options, &mut outputs)?,
                SelectItem::ExprWithAlias { expr, alias } => {
                    outputs.push((self.scalar(expr)?, alias.value.clone()))
                }
                SelectItem::UnnamedExpr(expr) => outputs.push(self.output(expr)?),
                other => return Err(unsupported(other).into()),
            }
            check_width(outputs.len())?;
        }
        Ok(outputs.into_iter().map(|(value, name)| (Column::new(name, value.of), value)).unzip())
    }

    /// Binds an item of a select list that has no AS, and names its column.
    fn output(&mut self, expr: &Expr) -> Result<(Expression, String)> {
        match expr {
            Expr::Identifier(name) if self.scopes.has_column(&name.value) => {
                self.scopes.column(&self.cx, std::slice::from_ref(name))
            }
            Expr::CompoundIdentifier(parts) => self.scopes.column(&self.cx, parts),
            _ => {
                // T-SQL's `name = value`, unless that compares a column.
                if let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = expr
                    && let Expr::Identifier(name) = &**left
                    && !name.value.starts_with('@')
                    && !self.scopes.has_column(&name.value)
                {
                    return Ok((self.scalar(right)?, name.value.clone()));
                }
                Ok((self.scalar(expr)?, script_label(expr)))
            }
        }
    }

    /// Expands `*` or `label.*`.
    fn star(
        &mut self,
        label: Option<&str>,
        options: &WildcardAdditionalOptions,
        outputs: &mut Vec<(Expression, String)>,
    ) -> Result<()> {
        if *options != WildcardAdditionalOptions::default() {
            return Err(unsupported(format!("*{options}")).into());
        }
        let before = outputs.len();
        let scope = self.scopes.current();
        for (item, place) in Vec::from_iter(scope.columns(label)) {
            let item = &mut scope.items[item];
            outputs.push((item.refer(place, 0, label.is_some()), item.columns[place].name.clone()));
        }
        match (outputs.len() - before, label) {
            (0, Some(label)) => Err(unknown_label(label).into()),
            (0, None) => Err(syntax("* has no table to stand for; add FROM").into()),
            (columns, _) => self.cx.spend(columns),
        }
    }

    /// The position in `outputs` of a term of ORDER BY or DISTINCT ON, and its type. It is appended if it is not selected. A
    /// bare name means a column of the result before one of a table.
    fn output_place(
        &mut self,
        expr: &Expr,
        columns: &[Column],
        outputs: &mut Vec<Scalar>,
    ) -> Result<(usize, ColumnType)> {
        if let Expr::Identifier(name) = expr {
            let mut named = (0..columns.len()).filter(|&n| matches(&columns[n].name, &name.value));
            if let Some(first) = named.next() {
                if named.any(|other| outputs[other] != outputs[first]) {
                    let message =
                        format!("many results are named {}; rename one", excerpt(&name.value));
                    return Err(misuse("42702", message).into());
                }
                return Ok((first, columns[first].column_type()));
            }
        }
        if let Some(place) = ordinal(expr, columns.len())? {
            return Ok((place, columns[place].column_type()));
        }
        let Expression { scalar, of } = self.scalar(expr)?;
        self.cx.spend(outputs.len())?;
        let place = outputs.iter().position(|output| *output == scalar).unwrap_or_else(|| {
            outputs.push(scalar);
            outputs.len() - 1
        });
        Ok((place, of))
    }

    /// The positions in `outputs` of the keys of DISTINCT ON, which ORDER BY must start with.
    fn distinct_places(
        &mut self,
        keys: &[Expr],
        order: &[Sort],
        columns: &[Column],
        outputs: &mut Vec<Scalar>,
    ) -> Result<Vec<usize>> {
        let mut places = Vec::new();
        for key in keys {
            let (place, of) = self.output_place(bare(key), columns, outputs)?;
            check_equality(of)?;
            check_width(outputs.len())?;
            places.push(place);
        }
        let is_same = |a: usize, b: usize| outputs[a] == outputs[b];
        let leading =
            order.iter().take_while(|sort| places.iter().any(|&key| is_same(key, sort.place)));
        let has = |&key: &usize| leading.clone().any(|sort| is_same(key, sort.place));
        if leading.clone().count() < order.len() && !places.iter().all(has) {
            return Err(misuse(
                "42P10",
                "ORDER BY does not start with the keys of DISTINCT ON; put those first",
            )
            .into());
        }
        Ok(places)
    }

    /// Binds GROUP BY. A bare name means a column of a table before one of the result.
    fn group_keys(
        &mut self,
        by: &GroupByExpr,
        columns: &[Column],
        outputs: &[Scalar],
    ) -> Result<Vec<Scalar>> {
        let terms = match by {
            GroupByExpr::Expressions(terms, modifiers) if modifiers.is_empty() => terms,
            other => return Err(unsupported(other).into()),
        };
        check_width(terms.len())?;
        let mut keys = Vec::new();
        for term in terms.iter().map(bare) {
            let place = match term {
                Expr::Identifier(name)
                    if self.scopes.current().find(None, &name.value).is_empty() =>
                {
                    columns.iter().position(|column| matches(&column.name, &name.value))
                }
                _ => ordinal(term, columns.len())?,
            };
            let Expression { scalar: key, of } = match place {
                Some(n) => Expression { scalar: outputs[n].clone(), of: columns[n].column_type() },
                None => self.scalar(term)?,
            };
            check_equality(of)?;
            let width = self.scopes.current().width;
            if key.reads(|slot| slot.up == 0 && slot.at >= width) {
                return Err(misuse(
                    "42803",
                    "GROUP BY names an aggregate, a window or a set; use a subquery",
                )
                .into());
            }
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        Ok(keys)
    }
}

fn refuse_unsupported(select: &ast::Select) -> Result<()> {
    let ast::Select {
        select_token: _,
        optimizer_hints: _,
        top_before_distinct: _,
        window_before_qualify: _,
        projection: _,
        from: _,
        selection: _,
        group_by: _,
        having: _,
        distinct: _,
        select_modifiers,
        top,
        exclude,
        into,
        lateral_views,
        prewhere,
        connect_by,
        cluster_by,
        distribute_by,
        sort_by,
        named_window: _,
        qualify,
        value_table_mode,
        flavor,
    } = select;
    if into.is_some() {
        return Err(instead("SELECT INTO", "create the table, then INSERT from the SELECT").into());
    }
    Ok(refuse_any(&[
        (top.as_ref().is_some_and(|top| top.with_ties), "WITH TIES"),
        (top.as_ref().is_some_and(|top| top.percent), "PERCENT"),
        (select_modifiers.is_some() || value_table_mode.is_some(), "a modifier of SELECT"),
        (exclude.is_some(), "EXCLUDE"),
        (!lateral_views.is_empty(), "LATERAL VIEW"),
        (prewhere.is_some(), "PREWHERE"),
        (!connect_by.is_empty(), "CONNECT BY"),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (!distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!sort_by.is_empty(), "SORT BY"),
        (qualify.is_some(), "QUALIFY"),
        (*flavor != SelectFlavor::Standard, "FROM before SELECT"),
    ])?)
}
