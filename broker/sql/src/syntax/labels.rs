//! The names of result columns that have no alias, which differ between the two readings.

use sqlparser::ast::{AccessExpr, DataType, Expr, Ident, SelectItem, SetExpr, TrimWhereField};

use super::Name;

/// The expression without any parentheses around it.
pub fn bare(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// The name of an unaliased result in a script or a view. The binder always uses this one, and the
/// PostgreSQL reading adds an alias where [`postgres_label`] differs.
pub fn script_label(mut expr: &Expr) -> String {
    loop {
        expr = match expr {
            Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => inner,
            Expr::Identifier(name) if !name.value.starts_with('@') => return name.value.clone(),
            Expr::CompoundIdentifier(parts) => return parts[parts.len() - 1].value.clone(),
            Expr::Function(call) => {
                return Name::of(&call.name).map_or(String::new(), |name| name.name.to_lowercase());
            }
            Expr::Case { .. } => return "case".into(),
            Expr::Exists { .. } => return "exists".into(),
            Expr::Subquery(query) => match &*query.body {
                SetExpr::Select(select) => match select.projection.first() {
                    Some(SelectItem::UnnamedExpr(inner)) => inner,
                    Some(SelectItem::ExprWithAlias { alias, .. }) => return alias.value.clone(),
                    _ => break,
                },
                _ => break,
            },
            _ => break,
        };
    }
    "?column?".into()
}

/// An identifier as PostgreSQL reads it: in lower case, unless it is quoted.
pub fn folded(name: &Ident) -> String {
    match name.quote_style {
        Some(_) => name.value.clone(),
        None => name.value.to_ascii_lowercase(),
    }
}

/// PostgreSQL's name for an unaliased result. `None` stands for `?column?`.
pub fn postgres_label(expr: &Expr) -> Option<String> {
    own(expr).or_else(|| match bare(expr) {
        Expr::Cast { data_type, .. } => Some(type_name(data_type)),
        Expr::TypedString(typed) => Some(type_name(&typed.data_type)),
        Expr::Case { .. } => Some("case".into()),
        _ => None,
    })
}

/// A name that also shows through a cast, or from the ELSE of a CASE.
#[recursive::recursive]
fn own(expr: &Expr) -> Option<String> {
    let word = match expr {
        Expr::Nested(inner)
        | Expr::Cast { expr: inner, .. }
        | Expr::Collate { expr: inner, .. } => return own(inner),
        Expr::Case { else_result, .. } => return own(else_result.as_ref()?),
        Expr::Identifier(name) if !name.value.starts_with('@') => return Some(folded(name)),
        Expr::CompoundIdentifier(parts) => return parts.last().map(folded),
        Expr::Function(call) => return call.name.0.last()?.as_ident().map(folded),
        Expr::Subquery(query) => return first(&query.body),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain.iter().rev().find_map(|access| match access {
                AccessExpr::Dot(field) => Some(field),
                AccessExpr::Subscript(_) => None,
            });
            return own(field.unwrap_or(root));
        }
        Expr::Array(_) => "array",
        Expr::Exists { negated: false, .. } => "exists",
        Expr::Extract { .. } => "extract",
        Expr::Ceil { .. } => "ceil",
        Expr::Floor { .. } => "floor",
        Expr::Position { .. } => "position",
        Expr::Substring { shorthand: true, .. } => "substr",
        Expr::Substring { .. } => "substring",
        Expr::Trim { trim_where: Some(TrimWhereField::Leading), .. } => "ltrim",
        Expr::Trim { trim_where: Some(TrimWhereField::Trailing), .. } => "rtrim",
        Expr::Trim { .. } => "btrim",
        _ => return None,
    };
    Some(word.into())
}

/// The name of a query's first column.
fn first(mut body: &SetExpr) -> Option<String> {
    loop {
        body = match body {
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Values(_) => return Some("column1".into()),
            SetExpr::Select(select) => {
                return match select.projection.first()? {
                    SelectItem::ExprWithAlias { alias, .. } => Some(folded(alias)),
                    SelectItem::UnnamedExpr(expr) => {
                        postgres_label(expr).or(Some("?column?".into()))
                    }
                    _ => None,
                };
            }
            _ => return None,
        };
    }
}

fn type_name(of: &DataType) -> String {
    let text = of.to_string().to_lowercase().replace('"', "").replace("[]", "");
    let (before, rest) = text.split_once('(').unwrap_or((&text, ")"));
    let name = format!("{before}{}", rest.split_once(')').unwrap_or_default().1);
    match name.trim_start_matches("pg_catalog.").trim_end_matches(" without time zone") {
        "boolean" => "bool",
        "smallint" => "int2",
        "int" | "integer" => "int4",
        "bigint" => "int8",
        "real" => "float4",
        "float" | "double precision" => "float8",
        "decimal" | "dec" => "numeric",
        "char" | "character" | "nchar" => "bpchar",
        "character varying" | "char varying" => "varchar",
        "timestamp with time zone" => "timestamptz",
        other => other,
    }
    .into()
}
