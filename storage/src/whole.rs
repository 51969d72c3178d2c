//! Small files that hold one message and are replaced atomically, by a rename. After a crash, such
//! a file holds either its old message or its new message.

use prost::Message;

use crate::{
    Dir, Error, Result,
    segment::{self, Format, Writer},
};

/// Durably makes `message` the contents of the file `name`.
pub fn write(dir: &Dir, name: &str, format: Format, message: &impl Message) -> Result<()> {
    let draft = format!("{name}.new");
    let mut writer = Writer::create(dir.create(&draft)?, format);
    writer.append(&[&message.encode_to_vec()]);
    writer.sync()?;
    dir.rename(&draft, name)
}

/// The message in the file `name`, or `None` if there is no such file.
pub fn read<M: Message + Default>(dir: &Dir, name: &str, format: Format) -> Result<Option<M>> {
    let file = match dir.open(name) {
        Err(error) if error.is_not_found() => return Ok(None),
        file => file?,
    };
    format.check(&file)?;
    let (body, _) = segment::read(&file, segment::START)?;
    M::decode(body).map(Some).map_err(|error| Error::damaged(file.path(), error))
}
