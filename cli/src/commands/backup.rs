//! `sillage backup`: writes all databases to one file, to one object in S3, or to stdout.

use std::{
    fs::{File, Permissions},
    io::{self, IsTerminal, Write},
    num::NonZero,
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use sillage_client::{Client, Error};

use crate::{
    amount,
    backups::{Draft, Place},
    output::{self, Format},
    signals,
};

/// How many times a backup is tried, if its stream keeps breaking.
const ATTEMPTS: usize = 3;

#[derive(Debug, thiserror::Error)]
#[error("the backup broke off")]
struct BrokenOff;

#[derive(clap::Args)]
pub struct Args {
    /// The file or the s3://bucket/key to write, or - for stdout. With a / at its end, the backup is named by its time
    file: PathBuf,
    /// With a / at the end, then delete all but this many of the backups that are named so
    #[arg(long, value_name = "N")]
    keep: Option<NonZero<usize>>,
    /// Take what one node has. It needs no majority, and may lack the last writes
    #[arg(long)]
    local: bool,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

/// The LSN and size of a backup that has been received in full.
struct Backup {
    lsn: String,
    bytes: u64,
}

pub async fn run(args: Args, client: &Client, format: Format) -> Result<()> {
    let named = Place::from(args.file.clone());
    ensure!(
        args.keep.is_none() || named.is_series(),
        "--keep is for a folder; end the place with a /, as in backups/"
    );
    if args.file == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "a backup is binary; name a file, or redirect stdout");
        if let Err(error) = make_stdout_private() {
            output::note(format_args!("Other users may be able to read the backup: {error}"));
        }
        // Not kept as an `io::Error`, or a closed pipe would pass for success with half a backup.
        let write = async |bytes: &[u8]| {
            let written = io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
            written.map_err(|error| anyhow!("cannot write the backup: {error}"))
        };
        let Backup { lsn, bytes } = copy(client, args.local, write).await?;
        output::note(format_args!("Backed up {} as of LSN {lsn}", amount::size_text(bytes)));
        return Ok(());
    }
    let place = if named.is_series() { named.next() } else { named.clone() };
    let (interrupted, mut open) = (signals::catch()?, None);
    let backup = tokio::select! {
        backup = to_place(&place, &args, client, &mut open) => backup,
        interrupted = interrupted => Err(interrupted.into()),
    };
    if let Some(mut draft) = open.filter(|_| backup.is_err()) {
        draft.abandon().await;
    }
    let Backup { lsn, bytes } = backup?;
    if let Some(keep) = args.keep {
        let kept = |error: anyhow::Error| {
            error.context(format!("{place} is whole, but older backups are left"))
        };
        named.prune(&place, keep.get()).await.map_err(kept)?;
    }
    let record = json!([place.to_string(), lsn, amount::size_cell(format, bytes)]);
    Ok(output::records(format, &["file", "lsn", "size"], [record])?)
}

/// Restricts the file behind `> backup` to its owner. The shell created it under the user's umask.
fn make_stdout_private() -> io::Result<()> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if stdout.metadata()?.is_file() {
        stdout.set_permissions(Permissions::from_mode(0o600))?;
    }
    Ok(())
}

/// Leaves a backup that is not whole in `open`, however it ends.
async fn to_place(
    place: &Place,
    args: &Args,
    client: &Client,
    open: &mut Option<Draft>,
) -> Result<Backup> {
    let mut attempt = 1;
    loop {
        let draft = open.insert(place.create(args.force).await?);
        match copy(client, args.local, async |bytes| draft.write(bytes).await).await {
            Ok(backup) => return draft.finish().await.map(|()| backup),
            Err(error) if attempt == ATTEMPTS || !error.is::<BrokenOff>() => return Err(error),
            Err(_) => draft.abandon().await,
        }
        output::note("The backup broke off. Starting again.");
        attempt += 1;
    }
}

async fn copy(
    client: &Client,
    is_local: bool,
    mut write: impl AsyncFnMut(&[u8]) -> Result<()>,
) -> Result<Backup> {
    let mut parts = client.backup(is_local).await?;
    let progress = output::spinner("{spinner} {bytes} {bytes_per_sec} {elapsed}");
    let mut backup = Backup { lsn: String::new(), bytes: 0 };
    let failed = |error: Error| {
        if error.is_retryable() {
            anyhow::Error::from(error).context(BrokenOff)
        } else {
            error.into()
        }
    };
    while let Some(part) = parts.try_next().await.map_err(failed)? {
        write(&part.data).await?;
        backup = Backup { lsn: part.lsn, bytes: backup.bytes + part.data.len() as u64 };
        progress.set_position(backup.bytes);
    }
    Ok(backup)
}
