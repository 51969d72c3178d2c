//! `sillage restore`: makes the data folder of a new cluster's first node from a backup. It works
//! offline.

use std::{io, path::PathBuf};

use anyhow::{Context, Result};
use sillage_broker::Filegroup;

use crate::{backups::Place, output};

#[derive(clap::Args)]
pub struct Args {
    /// The file or the s3://bucket/key that `sillage backup` wrote, or - for stdin. With a / at its end, the newest there
    file: PathBuf,
    /// The new node's data folder, which must be empty or missing
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The new node's name [default: n1]
    #[arg(long)]
    name: Option<String>,
    /// As for `serve`, which then needs the same. Without it, those changes go in the data folder
    #[arg(long, value_name = "NAME=DIR")]
    filegroup: Vec<Filegroup>,
}

pub fn run(args: Args) -> Result<()> {
    let (runtime, mut path) = (tokio::runtime::Runtime::new()?, Place::from(args.file.clone()));
    if path.is_series() {
        path = runtime.block_on(path.newest())?;
        output::note(format_args!("The newest backup is {path}"));
    }
    let mut backup: Box<dyn io::Read> = match args.file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => path.open(&runtime).with_context(|| format!("cannot open {path}"))?,
    };
    let lsn =
        sillage_broker::restore(&mut backup, &args.data, args.name.as_deref(), &args.filegroup);
    let (lsn, data) = (lsn.with_context(|| format!("cannot restore {path}"))?, args.data.display());
    output::note(format_args!(
        "Restored every commit up to {lsn}. Start the node with: sillage serve --data {data}"
    ));
    Ok(())
}
