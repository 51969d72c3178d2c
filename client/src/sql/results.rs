//! Groups a stream of SQL parts by statement. Each `Done` closes one result, which includes the
//! notices that came since the previous `Done`.

use std::{mem, pin::pin};

use futures_util::{Stream, TryStreamExt};

use crate::{
    Error, Lsn, Result,
    v1::{Column, Row, sql_result},
};

/// One part of a stream of SQL results. A statement that returns rows yields `Columns`, any number
/// of `Rows`, and then `Done`. Any other statement yields only `Done`, or nothing. A `Notice`
/// carries a message, such as the text of `PRINT`.
pub type SqlPart = sql_result::Kind;

/// The result of one statement. Notices that follow the last statement get a result of their own,
/// whose `command` is empty.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct StatementResult {
    /// The columns of `rows`. Empty if the statement is not of a kind that returns rows.
    pub columns: Vec<Column>,
    /// The rows that the statement returned.
    pub rows: Vec<Row>,
    /// The output of `PRINT`, and other notices, since the previous statement.
    pub notices: Vec<String>,
    /// The kind of statement, such as `SELECT` or `CREATE TABLE`.
    pub command: String,
    /// How many rows the statement returned or changed, if it deals with rows.
    pub count: Option<u64>,
    /// The LSN of the statement's commit, if it committed.
    pub lsn: Option<Lsn>,
}

pub(super) async fn collect<E: From<Error>>(
    parts: impl Stream<Item = Result<SqlPart, E>>,
) -> Result<Vec<StatementResult>, E> {
    let mut parts = pin!(parts);
    let (mut results, mut open) = (Vec::new(), StatementResult::default());
    while let Some(part) = parts.try_next().await? {
        match part {
            SqlPart::Columns(part) => open.columns = part.columns,
            SqlPart::Rows(part) => open.rows.extend(part.rows),
            SqlPart::Notice(text) => open.notices.push(text),
            SqlPart::Done(sql_result::Done { command, rows, lsn }) => {
                let lsn = lsn.map(|lsn| lsn.parse::<Lsn>()).transpose()?;
                results.push(StatementResult { command, count: rows, lsn, ..mem::take(&mut open) });
            }
        }
    }
    if open != StatementResult::default() {
        results.push(open);
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;
    use crate::{row, v1::TypeKind};

    #[tokio::test]
    async fn parts_are_gathered_by_statement_and_no_notice_is_lost() {
        let done = |command: &str, lsn: Option<Lsn>| {
            let (command, lsn) = (command.into(), lsn.map(|lsn| lsn.to_string()));
            SqlPart::Done(sql_result::Done { command, rows: Some(2), lsn })
        };
        let rows = |id| SqlPart::Rows(sql_result::Rows { rows: vec![row![id]] });
        let columns = vec![Column::new("id", TypeKind::Int64)];
        let parts = [
            SqlPart::Notice("first".into()),
            SqlPart::Columns(sql_result::Columns { columns }),
            rows(1),
            rows(2),
            done("SELECT", None),
            done("INSERT", Some(Lsn::new(7, 0))),
            SqlPart::Notice("last".into()),
        ];
        let results = collect(stream::iter(parts.map(Ok::<_, Error>))).await.unwrap();
        let [select, insert, tail] = &results[..] else { panic!("{results:?}") };
        assert_eq!(select.rows, [row![1], row![2]]);
        assert_eq!((insert.count, insert.lsn), (Some(2), Some(Lsn::new(7, 0))));
        assert!(insert.columns.is_empty() && tail.command.is_empty());
        assert_eq!([&select.notices, &tail.notices], [&["first"], &["last"]]);
    }
}
