//! Syncs into Iceberg. Each scenario runs on a folder, where `verify` and the metadata judge it. It runs again
//! with outside programs, on a folder and on a catalog with S3, and then their readers judge it too.

mod catalog;
mod engines;
mod files;
mod history;
pub mod outside;
mod rig;
mod tables;
mod upkeep;

use std::panic::AssertUnwindSafe;

use futures_util::{FutureExt, StreamExt, stream};
use serde_json::{Value as Json, json};

use self::{outside::*, rig::*};
use crate::{
    support::*,
    sync::rig::{assert_says, findings, table},
};

macro_rules! scenarios {
    ($($module:ident::$name:ident),* $(,)?) => {
        mod in_a_folder {$(
            #[tokio::test]
            async fn $name() {
                let cluster = super::Cluster::start(super::BINARY, 1).await;
                super::$module::$name(super::Lake::in_folder(&cluster, "shop", None).await).await
            }
        )*}

        async fn run_all(outside: &Outside, is_catalog: bool) {
            let cluster = &start_for(outside, 1).await;
            let all = [$((stringify!($name), async move {
                let name = stringify!($name)[..20].trim_end_matches('_');
                $module::$name(match is_catalog {
                    true => Lake::in_catalog(cluster, name, outside).await,
                    false => Lake::in_folder(cluster, name, Some(outside)).await,
                })
                .await
            }.boxed_local())),*];
            let failure = async |(name, run)| FutureExt::catch_unwind(AssertUnwindSafe(run)).await.is_err().then_some(name);
            let failed: Vec<_> = stream::iter(all).map(failure).buffer_unordered(3).collect().await;
            assert_eq!(Vec::from_iter(failed.into_iter().flatten()), NONE);
        }
    };
}

scenarios!(
    tables::every_type_arrives_by_load_and_by_stream,
    tables::large_transactions_arrive_whole,
    tables::many_short_strings_arrive_with_their_nulls,
    tables::columns_keep_their_ids_through_changes_of_schema,
    tables::a_kept_column_keeps_its_values_under_any_key,
    tables::a_value_that_does_not_fit_blocks_only_its_table,
    tables::tables_columns_and_rows_are_filtered_and_named,
    tables::a_dropped_table_follows_the_setting,
    tables::a_second_sync_takes_a_table_over_only_on_request,
    upkeep::commits_are_paced_and_an_idle_table_has_none,
    upkeep::files_and_snapshots_stay_few,
);

#[tokio::test]
#[ignore = "needs pyiceberg, DuckDB and SeaweedFS"]
async fn all_scenarios_hold_for_other_readers_in_a_folder_and_in_a_catalog() {
    let outside = Outside::start().await;
    run_all(&outside, false).await;
    run_all(&outside, true).await;
}
