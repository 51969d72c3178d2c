//! [`Streaming`], the one stream type of the API, and the flattening of pages into single changes.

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
    Result,
    v1::{Change, ChangeSchema, Page, Row, Value},
    wire::required,
};

/// A [`Stream`] of results that ends after its first error. A stream of pages fails over by itself.
/// Waiting for an item is cancel safe: nothing is lost if the wait is dropped, as in `select!`.
#[must_use = "a stream does nothing until it is read"]
pub struct Streaming<T>(stream::Fuse<BoxStream<'static, Result<T>>>);

impl<T> Streaming<T> {
    pub(crate) fn new(stream: impl Stream<Item = Result<T>> + Send + 'static) -> Streaming<T> {
        Streaming(stream.boxed().fuse())
    }

    /// A stream that calls `step` for each page. `step` returns the page, and the state for the
    /// next call if there are more pages.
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

    /// Returns the next item, or `None` at the end of the stream.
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
    /// Flattens the pages into single changes. An empty page yields nothing.
    pub fn changes(self) -> Streaming<Event> {
        Streaming::new(self.map_ok(|page| stream::iter(events(page))).try_flatten())
    }
}

/// One change, with its schema. A change of the kind `Schema` says that the table was altered: it
/// has a statement and no row images, and `schema` is the new schema.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// The change.
    pub change: Change,
    /// The capture instance that the change belongs to, and the columns of its row images.
    pub schema: Arc<ChangeSchema>,
    /// The position just after this change, from which a read can resume. Only the last change of
    /// each page has one.
    pub position: Option<String>,
}

impl Event {
    /// The value of `column` in the before image, or `None` if there is no such image or column.
    pub fn before(&self, column: &str) -> Option<&Value> {
        self.value(self.change.before.as_ref()?, column)
    }

    /// The value of `column` in the after image, or `None` if there is no such image or column.
    pub fn after(&self, column: &str) -> Option<&Value> {
        self.value(self.change.after.as_ref()?, column)
    }

    /// The value that existing rows got when `column` was added. `None` if they got NULL, or if the
    /// column is as old as the capture instance.
    pub fn fill(&self, column: &str) -> Option<&Value> {
        self.schema.fills.get(&self.schema.columns[self.index(column)?].id)
    }

    fn value<'a>(&self, image: &'a Row, column: &str) -> Option<&'a Value> {
        image.values.get(self.index(column)?)
    }

    fn index(&self, column: &str) -> Option<usize> {
        name::position(self.schema.columns.iter().map(|column| column.name.as_str()), column)
    }
}

fn events(page: Page) -> impl Iterator<Item = Result<Event>> {
    let schemas: Vec<_> = page.schemas.into_iter().map(Arc::new).collect();
    let (count, mut position) = (page.changes.len(), Some(page.position));
    page.changes.into_iter().enumerate().map(move |(index, change)| {
        let schema = required(schemas.iter().find(|schema| schema.id == change.schema_id))?.clone();
        Ok(Event { change, schema, position: position.take_if(|_| index + 1 == count) })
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
