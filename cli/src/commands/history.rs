//! `sillage history`: prints every retained change of one row, with the user who made it.
//!
//! A key names a row only since the instance last got another key, so the history starts there.

use anyhow::{Context, Result};
use sillage_client::{
    Client, Read, Reason,
    v1::{ChangeFilter, End, Instance, Start},
};

use super::instances;
use crate::output::{self, ChangePrinter, CsvOptions, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The table, as NAME or SCHEMA.NAME
    table: String,
    /// The row's key: one value for each of its columns
    #[arg(required = true, allow_negative_numbers = true)]
    key: Vec<String>,
    /// The capture instance to read [default: one with all rows and columns, and then the oldest]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    #[command(flatten)]
    csv: CsvOptions,
}

/// What an instance leaves out of a row's history, as words that follow the instance's name.
fn omission(instance: &Instance) -> Option<&'static str> {
    if !instance.filter.is_empty() {
        Some("has a filter, so a row that moves in or out of that comes as an insert or a delete")
    } else if instance.schema.as_ref().is_some_and(|schema| schema.keys_only) {
        Some("keeps keys only")
    } else {
        (!instance.all_columns).then_some("captures only some columns")
    }
}

pub async fn run(args: Args, client: &Client, format: Format) -> Result<()> {
    let table = client.get_table(&args.table).await?;
    let instances = client.list_instances().await?;
    let is_its = |instance: &&Instance| {
        let schema = instance.schema.as_ref();
        schema.is_some_and(|of| (&of.table_schema, &of.table_name) == (&table.schema, &table.name))
    };
    let rank = |one: &Instance| (!one.filter.is_empty(), omission(one).is_some());
    let instance = match &args.instance {
        Some(name) => instances::find(&instances, name).filter(is_its),
        None => instances.iter().filter(is_its).min_by_key(|one| (rank(one), &one.min_lsn)),
    };
    let schema = instance.and_then(|instance| instance.schema.clone()).context(
        "the table has no such capture instance that you may read; see `sillage capture list`, or \
         begin its history with `sillage capture enable`",
    )?;
    if let Some(omission) = instance.and_then(omission) {
        output::note(format_args!("This history is not whole: {} {omission}.", schema.instance));
    }
    let names = [&schema.instance];
    let key = args.key.into_iter().map(Into::into).collect();
    let end = End::lsn(client.bounds(names).await?.frontier_lsn);
    let filter = ChangeFilter { key, ..ChangeFilter::default() };
    let read = Read::new(names, Start::oldest()).to(end).filter(filter);
    let mut pages = match client.subscribe(read.clone()).await {
        Err(error) if error.reason == Reason::InvalidRequest => {
            let lsn = error.fact("lsn").ok_or(error)?;
            output::note(format_args!(
                "This history is not whole: {} got another key at {lsn}. For earlier changes, use \
                 `sillage changes --where`.",
                schema.instance
            ));
            client.subscribe(read.from(Start::after_lsn(lsn))).await?
        }
        pages => pages?,
    };
    let mut printer = ChangePrinter::new(output::stdout(), format, args.csv.check(format)?, true);
    printer.expect(std::slice::from_ref(&schema), true);
    let mut is_empty = true;
    while let Some(page) = pages.try_next().await? {
        is_empty &=
            page.changes.iter().all(|change| change.before.is_none() && change.after.is_none());
        printer.page(&page)?;
        output::note_gaps(&page);
        if page.capture_stopped && !page.more {
            output::note(super::changes::CAPTURE_STOPPED);
            break;
        }
    }
    printer.flush()?;
    if is_empty {
        output::note(format_args!("{} keeps no change of that row.", schema.instance));
    }
    Ok(())
}
