//! `sillage backup`: writes all databases to one file. The backup goes to a temporary file, which
//! is renamed only once it is complete and synced. So a failed backup leaves nothing behind, and
//! does not damage an older backup of the same name.

use std::{
    fs::{self, File, Permissions},
    io::{self, IsTerminal, Seek, Write},
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use sillage_client::{Client, Error, Streaming, v1::BackupResponse};

use crate::{
    amount,
    output::{self, Format},
    signals,
};

/// How many times a backup to a file is tried, if its stream keeps breaking.
const ATTEMPTS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or - for stdout
    file: PathBuf,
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
    if args.file == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "a backup is binary; name a file, or redirect stdout");
        if let Err(error) = make_stdout_private() {
            output::note(format_args!("Other users may be able to read the backup: {error}"));
        }
        let Backup { lsn, bytes } = copy(client.backup(args.local).await?, io::stdout()).await?;
        output::note(format_args!("Backed up {} as of LSN {lsn}", amount::size_text(bytes)));
        return Ok(());
    }
    let interrupted = signals::catch()?;
    let Backup { lsn, bytes } = tokio::select! {
        backup = to_file(&args, client) => backup?,
        interrupted = interrupted => return Err(interrupted.into()),
    };
    let record = json!([args.file.to_string_lossy(), lsn, amount::size_cell(format, bytes)]);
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

async fn to_file(args: &Args, client: &Client) -> Result<Backup> {
    let (path, shown) = (&args.file, args.file.display());
    if let Ok(existing) = fs::symlink_metadata(path) {
        // The rename would replace a device or a link, instead of writing through it.
        ensure!(existing.is_file(), "{shown} is not a regular file; name one, or - for stdout");
        ensure!(args.force, "{shown} exists; name another file, or replace it with --force");
    }
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    ensure!(folder.is_dir(), "there is no folder {}; make it first", folder.display());
    // The temporary file has mode 0600, and is deleted when dropped.
    let mut partial = (tempfile::Builder::new().prefix(".sillage-backup-").tempfile_in(folder))
        .map_err(|error| anyhow!("cannot make a file in {}: {}", folder.display(), error.kind()))?;

    let file = partial.as_file_mut();
    let mut attempt = 1;
    let backup = loop {
        match copy(client.backup(args.local).await?, &mut *file).await {
            Err(error)
                if attempt < ATTEMPTS && error.downcast_ref().is_some_and(Error::is_retryable) =>
            {
                output::note("The backup broke off. Starting again.");
                file.set_len(0).and_then(|()| file.rewind())?;
                attempt += 1;
            }
            backup => break backup?,
        }
    };

    let save = || {
        partial.as_file().sync_all()?;
        if args.force { partial.persist(path) } else { partial.persist_noclobber(path) }?;
        File::open(folder)?.sync_all()
    };
    save().with_context(|| format!("cannot save the backup as {shown}"))?;
    Ok(backup)
}

async fn copy(mut parts: Streaming<BackupResponse>, mut out: impl Write) -> Result<Backup> {
    let progress = output::spinner("{spinner} {bytes} {bytes_per_sec} {elapsed}");
    let mut backup = Backup { lsn: String::new(), bytes: 0 };
    while let Some(part) = parts.try_next().await? {
        // Not kept as an `io::Error`, or a closed pipe would pass for success with half a backup.
        (out.write_all(&part.data).and_then(|()| out.flush()))
            .map_err(|error| anyhow!("cannot write the backup: {error}"))?;
        backup = Backup { lsn: part.lsn, bytes: backup.bytes + part.data.len() as u64 };
        progress.set_position(backup.bytes);
    }
    Ok(backup)
}
