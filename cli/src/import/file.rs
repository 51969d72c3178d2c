//! The input file of an import, which is read in several passes. It is opened once, so every pass
//! reads the same file even if the path is replaced meanwhile. Input that cannot be reread, such as
//! standard input, is first spooled to a temporary file. A compressed file is unpacked anew in each pass.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use sillage_import::{Input, Options, Rereadable};
use sillage_parquet::Source;
use sillage_proto::{Error, v1::Table};

use crate::output;

/// A reader of the file with an offset of its own. Reading moves the progress bar to that offset.
#[derive(Clone)]
pub struct Cursor {
    file: Arc<File>,
    size: u64,
    packing: Packing,
    offset: u64,
    pub progress: ProgressBar,
}

/// What a file's first bytes show it to be.
#[derive(Clone, Copy, PartialEq)]
enum Packing {
    Plain,
    Gzip,
    Zstd,
    Parquet,
}

/// The window of `zstd --long=31`, which is the largest. Only a file that has one takes that memory.
const ZSTD_WINDOW_LOG: u32 = 31;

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
    let (size, mut head, mut tail) = (file.metadata()?.len(), [0; 5], [0; 4]);
    file.read_at(&mut head, 0).and_then(|_| file.read_at(&mut tail, size.saturating_sub(4)))?;
    let packing = match head {
        [0x1F, 0x8B, ..] => Packing::Gzip,
        // Or a frame that is skipped, as pzstd starts with.
        [0x28, 0xB5, 0x2F, 0xFD, _] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, _] => Packing::Zstd,
        // A header of text can start with these letters too, but a page comes after them with a control byte.
        [.., next]
            if head.starts_with(sillage_parquet::MAGIC)
                && (next == 0x15 || tail == *sillage_parquet::MAGIC) =>
        {
            Packing::Parquet
        }
        _ => Packing::Plain,
    };
    Ok(Cursor {
        file: Arc::new(file),
        size,
        packing,
        offset: 0,
        progress: output::progress(Some(size)),
    })
}

fn spool(mut stream: impl Read) -> Result<File> {
    let copy =
        tempfile::tempfile().and_then(|mut file| io::copy(&mut stream, &mut file).map(|_| file));
    copy.with_context(|| {
        let folder = std::env::temp_dir();
        format!("cannot copy it to {}; TMPDIR names another folder", folder.display())
    })
}

impl Cursor {
    /// Determines the layout of the file, whose path is `name`.
    pub fn into_input(
        self,
        name: &Path,
        options: Options,
        table: Option<&Table>,
    ) -> sillage_import::Result<Input> {
        match self.packing {
            Packing::Parquet => Input::parquet(self, options, table),
            Packing::Plain => Input::new(name, self, options, table),
            Packing::Gzip | Packing::Zstd => {
                let is_packed = name.extension().is_some_and(|own| {
                    ["gz", "gzip", "zst", "zstd"].iter().any(|it| own.eq_ignore_ascii_case(it))
                });
                Input::new(
                    &if is_packed { name.with_extension("") } else { name.into() },
                    self,
                    options,
                    table,
                )
            }
        }
    }
}

impl Source for Cursor {
    fn size(&self) -> u64 {
        self.size
    }

    fn fetch(&self, range: Range<u64>) -> Result<Bytes, Error> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.progress.set_position(range.start);
        let read = self.file.read_exact_at(&mut bytes, range.start);
        read.map(|()| bytes.into())
            .map_err(|error| Error::invalid(format!("cannot read the file: {error}")))
    }
}

impl Rereadable for Cursor {
    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        self.progress.reset();
        let bytes = Cursor { offset: 0, ..self.clone() };
        Ok(match self.packing {
            Packing::Gzip => Box::new(Unpacked { decoder: MultiGzDecoder::new(bytes) }),
            Packing::Zstd => {
                let mut decoder = zstd::Decoder::new(bytes)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Box::new(Unpacked { decoder })
            }
            Packing::Plain | Packing::Parquet => Box::new(bytes),
        })
    }
}

/// Says what the error of a decoder means.
struct Unpacked<R> {
    decoder: R,
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged = |error| {
            io::Error::other(format!(
                "it is cut short or damaged ({error}); compress or fetch it again"
            ))
        };
        self.decoder.read(buffer).map_err(damaged)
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
