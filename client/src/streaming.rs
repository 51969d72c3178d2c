//! The one stream type of the API, and the flattening of pages into single changes.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use sillage_proto::name;

use crate::{
    Result, required,
    v1::{Change, ChangeSchema, Page, Row, Value},
};

/// A [`Stream`] of results that ends after its first error. One of pages fails over by itself.
/// Waiting for an item can be cancelled, as in `select!`, and nothing is lost.
#[must_use = "a stream does nothing until it is read"]
pub struct Streaming<T>(stream::Fuse<BoxStream<'static, Result<T>>>);

impl<T> Streaming<T> {
    pub(crate) fn new(stream: impl Stream<Item = Result<T>> + Send + 'static) -> Streaming<T> {
        Streaming(stream.boxed().fuse())
    }

    /// Calls `step` for each page. It gives the state for the next page, if there is one.
    pub(crate) fn paged<S, F>(first: S, step: impl Fn(S) -> F + Send + 'static) -> Streaming<T>
    where
        S: Send + 'static,
        F: Future<Output = Result<(T, Option<S>)>> + Send + 'static,
    {
        Streaming::new(stream::try_unfold(Some(first), move |state| {
            let page = state.map(&step);
            async move {
                match page {
                    Some(page) => page.await.map(Some),
                    None => Ok(None),
                }
            }
        }))
    }

    /// The next item, or `None` at the end.
    pub async fn try_next(&mut self) -> Result<Option<T>> {
        self.0.next().await.transpose()
    }
}

impl<T> Stream for Streaming<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        self.0.poll_next_unpin(cx)
    }
}

impl<T> fmt::Debug for Streaming<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Streaming").finish_non_exhaustive()
    }
}

impl Streaming<Page> {
    /// The changes of these pages, one by one. Empty pages give nothing.
    pub fn changes(self) -> Streaming<Event> {
        Streaming::new(self.map_ok(|page| stream::iter(events(page))).try_flatten())
    }
}

/// One change with its schema. If its kind is `Schema`, the table was altered: it has a statement
/// and no images, and its schema is the new one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// The change.
    pub change: Change,
    /// Its instance and its columns.
    pub schema: Arc<ChangeSchema>,
    /// The position just after it, if it is the last change of its page.
    pub position: Option<String>,
}

impl Event {
    /// A column's value before the change, if there is such an image and such a column.
    pub fn before(&self, column: &str) -> Option<&Value> {
        self.value(self.change.before.as_ref()?, column)
    }

    /// A column's value after the change, if there is such an image and such a column.
    pub fn after(&self, column: &str) -> Option<&Value> {
        self.value(self.change.after.as_ref()?, column)
    }

    /// The value that a column got, when it was added, in the rows that existed. `None` if they got
    /// NULL, or the column is as old as the instance.
    pub fn fill(&self, column: &str) -> Option<&Value> {
        self.schema.fills.get(&self.schema.columns[self.place(column)?].id)
    }

    fn value<'a>(&self, image: &'a Row, column: &str) -> Option<&'a Value> {
        image.values.get(self.place(column)?)
    }

    fn place(&self, column: &str) -> Option<usize> {
        name::position(self.schema.columns.iter().map(|column| column.name.as_str()), column)
    }
}

fn events(page: Page) -> impl Iterator<Item = Result<Event>> {
    let schemas: Vec<_> = page.schemas.into_iter().map(Arc::new).collect();
    let (count, mut position) = (page.changes.len(), Some(page.position));
    page.changes.into_iter().enumerate().map(move |(place, change)| {
        let schema = required(schemas.iter().find(|schema| schema.id == change.schema_id))?.clone();
        Ok(Event { change, schema, position: position.take_if(|_| place + 1 == count) })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        row,
        v1::{Column, TypeKind},
    };

    #[tokio::test]
    async fn each_change_gets_its_schema_and_the_last_gets_the_position() {
        let schema = |id, column| ChangeSchema {
            id,
            columns: vec![Column::new(column, TypeKind::Int64)],
            ..Default::default()
        };
        let change = |schema_id| Change { schema_id, after: Some(row![5]), ..Default::default() };
        let page = Page {
            changes: vec![change(2), change(1)],
            schemas: vec![schema(1, "a"), schema(2, "b")],
            position: "end".into(),
            ..Default::default()
        };
        let pages = Streaming::new(stream::iter([Ok(Page::default()), Ok(page)]));
        let events: Vec<_> = pages.changes().try_collect().await.unwrap();
        let seen = events.iter().map(|event| (event.after("B"), event.position.as_deref()));
        assert_eq!(Vec::from_iter(seen), [(Some(&5.into()), None), (None, Some("end"))]);
    }

    #[test]
    fn a_schema_event_has_fills_and_no_values() {
        let columns = vec![Column { id: 3, ..Column::new("a", TypeKind::Int64) }];
        let schema = ChangeSchema { columns, fills: [(3, 5.into())].into(), ..Default::default() };
        let event = Event { change: Change::default(), schema: schema.into(), position: None };
        assert_eq!(
            [event.fill("A"), event.fill("b"), event.after("a")],
            [Some(&5.into()), None, None]
        );
    }
}
