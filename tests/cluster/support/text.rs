//! Rows and changes as short text, such as `update 1,a -> 1,b`.

use sillage_client::v1::{Change, Page, Row};

pub fn line(row: &Row) -> String {
    Vec::from_iter(row.values.iter().map(ToString::to_string)).join(",")
}

pub fn describe(change: &Change) -> String {
    let kind = change.kind().as_str_name().trim_start_matches("CHANGE_KIND_").to_lowercase();
    let images = Vec::from_iter(change.before.iter().chain(&change.after).map(line));
    format!("{kind} {}", images.join(" -> "))
}

pub fn describe_pages<'a>(pages: impl IntoIterator<Item = &'a Page>) -> Vec<String> {
    pages.into_iter().flat_map(|page| &page.changes).map(describe).collect()
}
