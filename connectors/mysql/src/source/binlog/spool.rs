//! The events of a transaction that has yet to end. All but the last few megabytes wait in a file.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    path::Path,
};

use sillage_connector::retry;
use sillage_proto::{Error, Result};

use super::event::Event;

const MEMORY_BYTES: usize = 2 << 20;
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Spool {
    file: Option<BufWriter<File>>,
    filed: usize,
    events: Vec<Event>,
    bytes: usize,
}

pub fn disk_error(cause: io::Error) -> Error {
    retry(format!("a large transaction cannot wait on this node's disk ({cause}); make room there"))
}

impl Spool {
    pub fn count(&self) -> usize {
        self.filed + self.events.len()
    }

    pub fn push(&mut self, event: Event, temp: &Path) -> Result<()> {
        self.bytes += event.bytes().len() + size_of::<Event>();
        self.events.push(event);
        if self.bytes < MEMORY_BYTES { Ok(()) } else { self.write(temp).map_err(disk_error) }
    }

    fn write(&mut self, temp: &Path) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                none.insert(BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile_in(temp)?))
            }
        };
        (self.filed, self.bytes) = (self.filed + self.events.len(), 0);
        self.events.drain(..).try_for_each(|event| {
            file.write_all(&(event.bytes().len() as u32).to_le_bytes())?;
            file.write_all(event.bytes())
        })
    }

    /// Lets go of the buffers that the events arrived in, as it may wait for long.
    pub fn detach(&mut self) {
        let copy = |event: &Event| Event::new(event.bytes().to_vec().into());
        self.events = self.events.iter().filter_map(copy).collect();
    }

    pub fn drain(self) -> Result<impl Iterator<Item = Result<Event>> + Send> {
        let rewind = |file: BufWriter<File>| {
            let mut file = file.into_inner()?;
            file.rewind().map(|()| BufReader::with_capacity(BUFFER_BYTES, file))
        };
        let mut file = self.file.map(rewind).transpose().map_err(disk_error)?;
        let filed = (0..self.filed).filter_map(move |_| file.as_mut().map(read));
        Ok(filed.map(|event| event.map_err(disk_error)).chain(self.events.into_iter().map(Ok)))
    }
}

fn read(file: &mut impl Read) -> io::Result<Event> {
    let mut length = [0; 4];
    file.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
    file.read_exact(&mut bytes)?;
    Event::new(bytes.into()).ok_or(io::ErrorKind::InvalidData.into())
}
