//! Conversions between the store's pairs and errors and those of lsm-tree.

use std::{io, path::Path};

use lsm_tree::{InternalValue, SeqNo, Slice, ValueType};

use crate::{Error, Result};

/// A key and its value, or `None` for a tombstone.
pub type Pair = (Slice, Option<Slice>);
pub type Pairs<'a> = Box<dyn Iterator<Item = Result<Pair>> + 'a>;

/// One of lsm-tree's items as a pair.
#[inline]
pub fn pair_of(InternalValue { key, value }: InternalValue) -> Pair {
    (key.user_key, (key.value_type == ValueType::Value).then_some(value))
}

/// The value of one of lsm-tree's items. `None` for a tombstone.
pub fn value_of(item: InternalValue) -> Option<Slice> {
    pair_of(item).1
}

/// A pair as one of lsm-tree's items, with the sequence number `number`.
pub fn item((key, value): Pair, number: SeqNo) -> InternalValue {
    let kind = if value.is_some() { ValueType::Value } else { ValueType::Tombstone };
    InternalValue::from_components(key, value.unwrap_or_default(), number, kind)
}

/// For `map_err`: turns an error of lsm-tree into a storage error at `path`.
pub fn fault(path: &Path) -> impl Fn(lsm_tree::Error) -> Error {
    move |error| match error {
        lsm_tree::Error::Io(cause) => match cause.kind() {
            // lsm-tree has used an offset, or parsed bytes, that it read from a damaged file.
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => Error::damaged(path, cause),
            _ => Error::io(path)(cause),
        },
        other => Error::damaged(path, other),
    }
}
