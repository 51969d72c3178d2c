//! What the URL of a lake says.

use std::{path::PathBuf, time::Duration};

use jiff::{Span, SpanRelativeTo};
use sillage_connector::{Address, fatal, problem};
use sillage_proto::{Result, excerpt, v1::job_report::Problem};
use sillage_sink::{SyncedTable, TableRef};
use url::{Position, Url};

const KEEP: Duration = Duration::from_secs(3600);
const OF_ANY: [&str; 2] = ["keep-snapshots", "text"];
const OF_A_CATALOG: [&str; 7] =
    ["warehouse", "prefix", "sigv4", "region", "s3-endpoint", "oauth-url", "scope"];

pub enum Place {
    Folder(PathBuf),
    Catalog(Url),
}

pub struct Options {
    pub place: Place,
    /// How long a snapshot stays after the next has replaced it.
    pub keep: Duration,
    pairs: Vec<(String, String)>,
}

impl Options {
    pub fn parse(address: &Address) -> Result<Options> {
        let (url, pairs) = (address.url(), address.options());
        let place = match url.scheme().split_once('+') {
            None if url.host().is_some() || !url.path().starts_with('/') => {
                return Err(fatal(
                    "the URL has no absolute folder; write it as iceberg:///data/lake, with three slashes",
                ));
            }
            None => Place::Folder(address.path().into()),
            Some((_, scheme)) => {
                let web = format!("{scheme}://{}", &url[Position::BeforeHost..Position::AfterPath]);
                let web = Url::parse(&web).ok().filter(|_| url.host().is_some());
                Place::Catalog(web.ok_or_else(|| {
                    fatal("the URL has no host; write it as iceberg+https://host/path")
                })?)
            }
        };
        let more = if matches!(place, Place::Catalog(_)) { &OF_A_CATALOG[..] } else { &[] };
        let known = [&OF_ANY[..], more].concat();
        if let Some((name, _)) = pairs.iter().find(|(name, _)| !known.contains(&&**name)) {
            return Err(fatal(format!(
                "the URL has the unknown option {}; it can have {}",
                excerpt(name),
                known.join(", ")
            )));
        }
        let mut options = Options { place, keep: KEEP, pairs };
        if let Some(text) = options.get("keep-snapshots") {
            let span = text
                .parse::<Span>()
                .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
            let keep = span.ok().and_then(|keep| keep.try_into().ok());
            options.keep = keep.ok_or_else(|| {
                fatal("keep-snapshots is no length of time; write one such as 90m or 7d")
            })?;
        }
        Ok(options)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.pairs.iter().rfind(|pair| pair.0 == name).map(|pair| &*pair.1)
    }

    /// A note for each option `text` that names a column which the table lacks.
    pub fn unmet(&self, table: &SyncedTable) -> impl Iterator<Item = Problem> {
        let start = text_option(&table.target, "");
        let named = self
            .pairs
            .iter()
            .filter(|pair| pair.0 == "text")
            .filter_map(move |pair| pair.1.strip_prefix(&start));
        named.filter(|name| table.columns.iter().all(|own| own.target != *name)).map(|name| {
            problem(
                format!(
                    "the URL's option text names {}, which {} lacks",
                    excerpt(name),
                    table.target
                ),
                "mend it with `sillage sync alter --url`",
            )
        })
    }

    /// Whether a column is to be text, whatever its type here.
    pub fn is_text(&self, table: &TableRef, column: &str) -> bool {
        self.pairs
            .iter()
            .any(|(name, value)| name == "text" && *value == text_option(table, column))
    }
}

/// How the option `text` names a column.
pub fn text_option(table: &TableRef, column: &str) -> String {
    format!("{}.{}.{column}", table.schema, table.table)
}
