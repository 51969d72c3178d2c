//! The file of an import. It is opened once, so every pass reads the same file even if another takes
//! its name. What cannot be read twice, such as standard input, is first copied to a temporary file.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek, SeekFrom},
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use sillage_import::Source;

use crate::output;

/// A place in the file. Reading moves the progress bar there.
#[derive(Clone)]
pub struct Cursor {
    file: Arc<Mutex<File>>,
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
    Ok(Cursor { file: Arc::new(Mutex::new(file)), offset: 0, progress })
}

fn spool(mut stream: impl Read) -> Result<File> {
    let copy =
        tempfile::tempfile().and_then(|mut file| io::copy(&mut stream, &mut file).map(|_| file));
    copy.with_context(|| {
        let folder = std::env::temp_dir();
        format!("cannot copy it to {}; TMPDIR names another folder", folder.display())
    })
}

impl Source for Cursor {
    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        self.progress.reset();
        Ok(Box::new(Cursor { offset: 0, ..self.clone() }))
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.offset))?;
        let count = file.read(buffer)?;
        self.offset += count as u64;
        self.progress.set_position(self.offset);
        Ok(count)
    }
}
