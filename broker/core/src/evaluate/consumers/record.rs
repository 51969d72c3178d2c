//! Stores a consumer's record.

use prost::Message;
use sillage_storage::fault::Result;

use crate::{
    evaluate::txn::Txn,
    state::{ConsumerState, keys},
};

/// Also makes it the outcome.
pub fn save(txn: &mut Txn, consumer: ConsumerState) -> Result<()> {
    let mut consumer = ConsumerState { update_time: txn.time, ..consumer };
    if let Some(sharing) = &consumer.sharing {
        consumer.position.after = sharing.least();
    }
    let key = keys::consumer(txn.database()?.id, &consumer.name);
    txn.draft.set_cell(key, Some(consumer.encode_to_vec().into()));
    txn.draft.outcome.consumer = Some(Box::new(consumer));
    Ok(())
}
