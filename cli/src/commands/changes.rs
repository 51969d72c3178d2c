//! `sillage changes`: prints changes page by page, from a subscription or a named consumer.
//!
//! A consumer's position is committed only after the page has been flushed to stdout, and no pull
//! asks for more changes than `--limit` still allows. So every committed change has been printed,
//! and the next run resumes exactly there. A Parquet file is flushed only at its end.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use sillage_client::{
    Client, Error, HeldConsumer, Lsn, NewConsumer, Pull, Read, Reason, Streaming,
    v1::{ChangeSchema, Consumer, End, Page, ReadMode, Start, TimeRelation},
};
use sillage_proto::name;

use super::{
    filter::{self, Filter},
    instances,
    recovery::{self, LostReader},
};
use crate::{
    moment::{Moment, wire_time},
    output::{self, ChangeFile, ChangePrinter, CsvOptions, Format, FormatName, ParquetOptions},
};

/// The long poll of a consumer with `--follow`. When it expires, the position of the empty page is
/// committed.
const POLL: Duration = Duration::from_secs(30);
/// The long poll when the range ends at a time. It is short, because that time can pass with no
/// change to wake the poll.
const POLL_UNTIL_TIME: Duration = Duration::from_secs(1);

pub const CAPTURE_STOPPED: &str =
    "The capture job is stopped. Later commits appear after `sillage capture job start`.";

#[derive(clap::Args)]
#[command(
    after_help = "A TIME is 2026-01-05T10:00Z, \"2026-01-05 10:00\" (local), 10:00 (today), \
                        yesterday or \"15 minutes ago\"."
)]
pub struct Args {
    /// The capture instances, as `capture list` names them
    #[arg(required = true, value_name = "INSTANCE")]
    instances: Vec<String>,
    /// Where to start, inclusive; also `now` [default: oldest]
    #[arg(long, value_name = "LSN|TIME", value_parser = Moment::parse_start)]
    from: Option<Moment>,
    /// Start just after this LSN, such as that of an export
    #[arg(long, value_name = "LSN", conflicts_with = "from")]
    after: Option<Lsn>,
    /// Where to end, inclusive [default: now]
    #[arg(long, value_name = "LSN|TIME", value_parser = Moment::parse_end)]
    to: Option<Moment>,
    /// Take the times of --from and --to as those at which the source committed
    #[arg(long)]
    source_time: bool,
    /// Print one change for each key: its net effect over the range
    #[arg(long)]
    net: bool,
    /// With --net, list every column that an update's key had changed
    #[arg(long, requires = "net")]
    mask: bool,
    /// With --net, print inserts and updates alike as upserts
    #[arg(long, requires = "net", conflicts_with = "mask")]
    merge: bool,
    /// Go on from this consumer's position, and save it. A new one starts at the oldest change
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// Make the consumer go on at every gap, where a source has missed changes
    #[arg(long, requires = "consumer")]
    accept_gaps: bool,
    /// Stop after exactly this many changes
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Wait for more changes, and print them as they are committed
    #[arg(long, short)]
    follow: bool,
    /// Also print who made each change, its transaction's context, and its origin at a source
    #[arg(long)]
    audit: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    csv: CsvOptions,
    #[command(flatten)]
    parquet: ParquetOptions,
}

impl Args {
    fn mode(&self) -> ReadMode {
        match (self.net, self.mask, self.merge) {
            (false, ..) => ReadMode::All,
            (true, true, _) => ReadMode::NetWithMask,
            (true, _, true) => ReadMode::NetWithMerge,
            (true, ..) => ReadMode::Net,
        }
    }

    /// The end of the range, given the last LSN that was committed when the command began.
    fn end(&self, committed: Lsn, now: Timestamp) -> Option<End> {
        match self.to {
            Some(Moment::Lsn(lsn)) => Some(End::lsn(lsn)),
            Some(Moment::Time(time)) if self.follow || time < now => {
                let end = if self.source_time { End::source_time } else { End::time };
                Some(end(wire_time(time)))
            }
            None if self.follow => None,
            _ => Some(End::lsn(committed)),
        }
    }

    /// The start of the range, given the last LSN that was committed when the command began.
    fn start(&self, committed: Lsn) -> Start {
        match (self.after, self.from) {
            (Some(lsn), _) => Start::after_lsn(lsn),
            // The node's own "now" could be past the end.
            (None, Some(Moment::Now)) if !self.follow || self.to.is_some() => {
                Start::after_lsn(committed)
            }
            (None, from) => from.unwrap_or(Moment::Oldest).start(self.source_time),
        }
    }

    /// Whether the range ends at a source time, which only a later transaction can close.
    fn ends_by_source(&self) -> bool {
        self.source_time && matches!(self.to, Some(Moment::Time(_)))
    }
}

pub async fn run(args: Args, client: &Client, format: FormatName) -> Result<()> {
    let printed = print(&args, client, format).await;
    let reader =
        args.consumer.as_deref().map_or(LostReader::Range(&args.filter), LostReader::Consumer);
    recovery::explain(printed, client, reader, &args.instances).await
}

async fn print(args: &Args, client: &Client, format: FormatName) -> Result<()> {
    let is_debezium = format == FormatName::Debezium;
    ensure!(
        !is_debezium || !(args.merge || args.audit),
        "Debezium's envelope has no upsert and no user; leave out --merge and --audit"
    );
    ensure!(
        !(args.ends_by_source() && args.follow && args.consumer.is_some()),
        "a consumer cannot wait for a source time; leave out --follow, or end at an LSN"
    );
    let is_parquet = format == FormatName::Parquet;
    ensure!(
        !(is_parquet && args.follow),
        "a Parquet file is whole only at its end; leave out --follow, or sync to Iceberg with --log"
    );
    args.parquet.check(is_parquet)?;
    let format = format.of_records().unwrap_or(Format::Json);
    let csv = args.csv.check(format)?;
    let mut pages = PageReader::open(args, client).await?;

    let mut printer = ChangePrinter::new(output::stdout(), format, csv, args.audit);
    if format == Format::Csv || (format == Format::Table && args.audit) {
        printer.expect(&present_schemas(args, client, &pages).await?, args.follow);
    }
    let mut envelopes = output::DebeziumPrinter::new(output::stdout(), client.database());
    let has_more = if is_parquet {
        to_parquet(args, client, &mut pages).await?
    } else {
        let print =
            |page: &Page| if is_debezium { envelopes.page(page) } else { printer.page(page) };
        let has_more = read(args, client, &mut pages, true, print).await?;
        printer.flush().map(|()| has_more)?
    };
    if let PageReader::Consumer { held, .. } = pages
        && held.consumer().shards > 0
    {
        held.release().await?;
    }
    // A consumer's pages end early if one of its instances was dropped.
    if let Some(name) = args.consumer.as_deref().filter(|_| !has_more) {
        // A gap that was in the way has failed the pull.
        let Consumer { problem, gap, .. } = client.get_consumer(name).await?;
        ensure!(problem.is_empty() || gap.is_some(), "{problem}");
    }
    Ok(())
}

/// As [`read`]. After an error too, the file is ended, and has the changes that the consumer is committed at.
async fn to_parquet(args: &Args, client: &Client, pages: &mut PageReader) -> Result<bool> {
    let (present, mut file, mut position) =
        (present_schemas(args, client, pages).await?, None, None);
    let start = |more: &[ChangeSchema]| {
        ChangeFile::new(&[&present[..], more].concat(), args.audit, &args.parquet)
    };
    let write = |page: &Page| {
        if file.is_none() && !page.changes.is_empty() {
            file = Some(start(&page.schemas)?);
        }
        file.iter_mut().try_for_each(|file| file.page(page))?;
        position = Some(page.position.clone());
        Ok(())
    };
    let has_more = read(args, client, pages, false, write).await;
    file.map_or_else(|| start(&[]), Ok)?.finish()?;
    if let (PageReader::Consumer { held, .. }, Some(position)) = (pages, position) {
        held.commit(&position).await?;
    }
    has_more
}

/// Gives each page to `print`, and then `commits` a consumer. Returns whether it has ended at the limit, or at a
/// stopped capture job.
async fn read(
    args: &Args,
    client: &Client,
    pages: &mut PageReader,
    commits: bool,
    mut print: impl FnMut(&Page) -> Result<()>,
) -> Result<bool> {
    let mut left = args.limit.unwrap_or(u64::MAX);
    let mut stopped = false;
    let mut paused = matches!(&pages, PageReader::Consumer { held, .. } if held.consumer().paused);
    if paused && args.follow {
        output::note("The consumer is paused.");
    }
    while left > 0
        && let Some(page) = pages.next(left).await?
    {
        if page.capture_stopped != stopped {
            stopped = page.capture_stopped;
            output::note(if stopped { CAPTURE_STOPPED } else { "The capture job runs again." });
        }
        if page.consumer_paused != paused {
            paused = page.consumer_paused;
            output::note(if paused { "The consumer is paused." } else { "The consumer goes on." });
        }
        print(&page)?;
        output::note_gaps(&page);
        if let (PageReader::Consumer { held, .. }, true) = (&pages, commits) {
            held.commit(&page.position).await?;
        }
        left = left.saturating_sub(page.changes.len() as u64);
        // The node would keep the range open until the job starts again.
        if stopped && !page.more && !args.follow && left > 0 {
            ensure!(
                reaches_end(args, client, &page).await?,
                "the changes end at {}, which may be short of --to; start the capture job, or wait \
                 for it with --follow",
                page.through_lsn
            );
            break;
        }
        if args.ends_by_source() && !page.more && !args.follow {
            break;
        }
    }
    Ok(left == 0 || stopped)
}

/// The schemas that a change committed now would have, after its filters. An instance that has taken
/// the name of a dropped instance is left out, as the consumer does not read it.
async fn present_schemas(
    args: &Args,
    client: &Client,
    pages: &PageReader,
) -> Result<Vec<ChangeSchema>> {
    let (filters, dropped) = match pages {
        PageReader::Consumer { held, .. } => {
            (held.consumer().filters.clone(), &held.consumer().dropped_instances[..])
        }
        _ => (Vec::from_iter(args.filter.wire()), &[][..]),
    };
    let instances = client.list_instances().await?;
    let is_read = |wanted: &&String| !dropped.iter().any(|gone| name::matches(gone, wanted));
    let named =
        args.instances.iter().filter(is_read).filter_map(|name| instances::find(&instances, name));
    let schemas = named.filter_map(|instance| instance.schema.clone());
    Ok(schemas.map(|schema| filter::narrow(schema, &filters)).collect())
}

/// Whether `page`, the last that a stopped capture job has captured, is sure to reach `--to`.
async fn reaches_end(args: &Args, client: &Client, page: &Page) -> Result<bool, Error> {
    Ok(match args.to {
        Some(Moment::Lsn(lsn)) => lsn <= page.through_lsn.parse()?,
        Some(Moment::Time(time)) if args.source_time => {
            // Only a later transaction proves it, and a resync or an event is none.
            let later = wire_time(time.checked_add(Duration::from_micros(1)).unwrap_or(time));
            let probe = Read::new(&args.instances, Start::source_time(later)).max_rows(1);
            match client.read_changes(probe).await {
                Err(error) if error.reason == Reason::CaptureStopped => false,
                page => page?.changes.iter().flat_map(|one| &one.origin).any(|from| !from.resync),
            }
        }
        Some(Moment::Time(time)) => {
            let later = client.map_time_to_lsn(TimeRelation::SmallestGreaterThan, wire_time(time));
            later.await?.is_some()
        }
        _ => true,
    })
}

/// Where the pages come from.
enum PageReader {
    /// The range has no changes, as it starts after the last commit.
    Empty,
    Range(Streaming<Page>),
    Consumer {
        held: Box<HeldConsumer>,
        pull: Box<Pull>,
        stop: Stop,
    },
}

/// When a consumer that has caught up stops pulling.
enum Stop {
    AtOnce,
    After(Timestamp),
    Never,
    Finished,
}

impl PageReader {
    async fn open(args: &Args, client: &Client) -> Result<Self> {
        let held = match &args.consumer {
            Some(name) => Some(acquire(args, name, client).await?),
            None => None,
        };
        // Read the frontier after the takeover, so that no earlier holder can commit past it.
        // For a consumer, name no instances: it can outlive one of them.
        let named = if held.is_some() { &[][..] } else { &args.instances };
        let committed = client.bounds(named).await?.frontier_lsn;
        let end = args.end(committed, Timestamp::now());

        let Some(held) = held else { return PageReader::range(args, client, committed, end).await };
        let pull = Pull::new().mode(args.mode());
        let (pull, stop) = match (end, args.to) {
            (None, _) => (pull.wait(POLL), Stop::Never),
            (Some(end), Some(Moment::Time(time))) if args.follow => {
                (pull.to(end).wait(POLL_UNTIL_TIME), Stop::After(time))
            }
            (Some(end), _) => (pull.to(end), Stop::AtOnce),
        };
        Ok(PageReader::Consumer { held: Box::new(held), pull: Box::new(pull), stop })
    }

    async fn range(args: &Args, client: &Client, committed: Lsn, end: Option<End>) -> Result<Self> {
        let rows = page_rows(args.limit.unwrap_or(u64::MAX));
        let open = Read::new(&args.instances, args.start(committed)).max_rows(rows);
        let open = args.filter.wire().into_iter().fold(open, Read::filter);
        let read = end.into_iter().fold(open.clone().mode(args.mode()), Read::to);
        match client.subscribe(read).await {
            // The user gave no end, so the start is at fault: the node says why, unless it has
            // been committed since the command began.
            Err(error) if error.reason == Reason::RangeReversed && args.to.is_none() => {
                if client.read_changes(open).await?.capture_stopped {
                    output::note(CAPTURE_STOPPED);
                }
                Ok(PageReader::Empty)
            }
            pages => Ok(PageReader::Range(pages?)),
        }
    }

    /// The next page, of at most `most` changes.
    async fn next(&mut self, most: u64) -> Result<Option<Page>, Error> {
        match self {
            PageReader::Empty => Ok(None),
            PageReader::Range(pages) => {
                let mut page = pages.try_next().await?;
                if let Some(page) = &mut page {
                    page.changes.truncate(page_rows(most) as usize);
                }
                Ok(page)
            }
            PageReader::Consumer { held, pull, stop } => {
                let last_range = match *stop {
                    Stop::AtOnce => true,
                    Stop::After(time) => time < Timestamp::now(),
                    Stop::Never => false,
                    Stop::Finished => return Ok(None),
                };
                let page = held.pull(pull.clone().max_rows(page_rows(most))).await?;
                if last_range && !page.more {
                    *stop = Stop::Finished;
                }
                Ok(Some(page))
            }
        }
    }
}

/// Creates the consumer if it does not exist, and becomes its holder.
async fn acquire(args: &Args, name: &str, client: &Client) -> Result<HeldConsumer> {
    ensure!(
        args.from.is_none() && args.after.is_none(),
        "a consumer goes on from its own position; to move it, use `sillage consumer seek`, or \
         leave out --consumer"
    );
    let new = NewConsumer::new(name, &args.instances, Start::oldest()).if_not_exists();
    let new = args.filter.wire().into_iter().fold(new, NewConsumer::filter);
    let new = if args.accept_gaps { new.accept_gaps() } else { new };
    client.create_consumer_with(new).await?;
    Ok(client.acquire_consumer(name).await?)
}

fn page_rows(most: u64) -> u32 {
    most.clamp(1, u32::MAX.into()) as u32
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches};

    use super::*;

    #[test]
    fn only_a_follower_reads_past_what_was_committed_at_the_start() {
        let time = |text: &str| text.parse::<Timestamp>().unwrap();
        let (committed, now) = (Lsn::new(9, 0), time("2026-01-05T10:00Z"));
        let at = |text| Some(End::time(wire_time(time(text))));
        for (options, end) in [
            ("", Some(End::lsn(committed))),
            ("--follow", None),
            ("--follow --to now", Some(End::lsn(committed))),
            ("--to 2026-01-05T09:00Z", at("2026-01-05T09:00Z")),
            ("--to 2026-01-05T11:00Z", Some(End::lsn(committed))),
            ("--to 2026-01-05T11:00Z --follow", at("2026-01-05T11:00Z")),
            (
                "--to 2026-01-05T09:00Z --source-time",
                Some(End::source_time(wire_time(time("2026-01-05T09:00Z")))),
            ),
        ] {
            let words = ["changes", "t"].into_iter().chain(options.split_whitespace());
            let matches = Args::augment_args(Command::new("changes")).get_matches_from(words);
            let args = Args::from_arg_matches(&matches).unwrap();
            assert_eq!(args.end(committed, now), end, "{options}");
        }
    }
}
