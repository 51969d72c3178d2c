//! `sillage restore`: makes the data folder of a new cluster's first node from a backup. It works
//! offline.

use std::{fs::File, io, path::PathBuf};

use anyhow::{Context, Result};
use sillage_broker::Filegroup;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A file that `sillage backup` wrote, or - for stdin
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
    let path = args.file.display();
    let mut backup: Box<dyn io::Read> = match args.file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(&args.file).with_context(|| format!("cannot open {path}"))?),
    };
    let lsn =
        sillage_broker::restore(&mut backup, &args.data, args.name.as_deref(), &args.filegroup);
    let (lsn, data) = (lsn.with_context(|| format!("cannot restore {path}"))?, args.data.display());
    output::note(format_args!(
        "Restored every commit up to {lsn}. Start the node with: sillage serve --data {data}"
    ));
    Ok(())
}
