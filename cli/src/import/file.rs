//! The input file of an import, which is read in several passes. It is opened once, so every pass
//! reads the same file even if the path is replaced meanwhile. Input that cannot be reread, such as
//! standard input, is first spooled to a temporary file.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use sillage_import::Rereadable;

use crate::output;

/// A reader of the file with an offset of its own. Reading moves the progress bar to that offset.
#[derive(Clone)]
pub struct Cursor {
    file: Arc<File>,
    offset: u64,
    pub progress: ProgressBar,
}

/// Opens `path`, where `-` is standard input.
pub fn open(path: &Path) -> Result<Cursor> {
    let file = if path == "-" {
        if io::stdin().is_terminal() {
            output::note("reading rows from the terminal; end them with Ctrl-D");
        }
        spool(io::stdin().lock())?
    } else {
        let file = File::open(path).context("cannot open it")?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "it is a folder; name a file in it");
        if metadata.is_file() { file } else { spool(file)? }
    };
    let progress = output::progress(Some(file.metadata()?.len()));
    Ok(Cursor { file: Arc::new(file), offset: 0, progress })
}

fn spool(mut stream: impl Read) -> Result<File> {
    let copy =
        tempfile::tempfile().and_then(|mut file| io::copy(&mut stream, &mut file).map(|_| file));
    copy.with_context(|| {
        let folder = std::env::temp_dir();
        format!("cannot copy it to {}; TMPDIR names another folder", folder.display())
    })
}

impl Rereadable for Cursor {
    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        self.progress.reset();
        Ok(Box::new(Cursor { offset: 0, ..self.clone() }))
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        self.progress.set_position(self.offset);
        Ok(count)
    }
}
