//! Syncs. Each scenario runs against every kind of target. A database server is started once for
//! all of them, and each takes a database of its own.

mod chinook;
mod columns;
mod constraints;
mod control;
mod fit;
mod generated;
mod harmless;
mod health;
mod links;
mod logs;
mod mirrors;
pub mod rig;
pub mod server;
mod tables;
mod values;
mod writers;

use std::panic::AssertUnwindSafe;

use futures_util::{FutureExt, StreamExt, stream};
use rig::*;
use server::*;

use crate::support::*;

const T: &str = "CREATE TABLE t (id int PRIMARY KEY, v varchar(20))";
const ALL_OF_T: &str = "SELECT id, v FROM t ORDER BY id";

macro_rules! scenarios {
    ($($module:ident::$name:ident),* $(,)?) => {
        scenarios!(@each sqlite, Sqlite, $($module::$name),*);
        scenarios!(@each sillage, Sillage, $($module::$name),*);

        async fn run_all(flavor: Flavor, server: Server) {
            let rig = &Rig::start_on(flavor, server, 1).await;
            let all = [$((stringify!($name), async move {
                let name = stringify!($name);
                $module::$name(rig.pair(&name[..name.len().min(40)]).await).await
            }.boxed_local())),*];
            let failure = async |(name, run)| {
                FutureExt::catch_unwind(AssertUnwindSafe(run)).await.is_err().then_some(name)
            };
            let failed: Vec<_> = stream::iter(all).map(failure).buffer_unordered(4).collect().await;
            assert_eq!(Vec::from_iter(failed.into_iter().flatten()), NONE);
        }
    };
    (@each $group:ident, $flavor:ident, $($module:ident::$name:ident),*) => {
        mod $group {$(
            #[tokio::test]
            async fn $name() {
                let rig = super::Rig::start(super::Flavor::$flavor, 1).await;
                super::$module::$name(rig.pair("shop").await).await
            }
        )*}
    };
}

scenarios!(
    values::every_type_arrives_by_copy_and_by_stream,
    values::wide_rows_and_large_transactions_are_whole,
    values::a_value_that_does_not_fit_stops_the_sync,
    values::keys_that_differ_in_case_or_spaces_stay_apart,
    constraints::unique_values_swap_and_keys_shift,
    constraints::foreign_keys_hold_and_children_survive,
    constraints::triggers_are_silenced_or_warned_of,
    constraints::identities_are_kept_and_generated_columns_left,
    constraints::a_refused_row_is_named_and_never_passed,
    columns::added_renamed_and_widened_columns_carry_over,
    columns::a_destructive_change_follows_the_setting,
    columns::tables_columns_and_rows_are_filtered_and_named,
    control::verify_finds_differences_and_repairs_them,
    control::rows_that_only_the_target_has_go_on_request,
    control::a_table_that_is_dropped_there_takes_a_recopy,
    columns::a_table_that_is_made_anew_is_never_passed_over,
    control::a_transaction_arrives_whole_though_one_of_its_tables_is_dropped,
    tables::all_means_later_tables_unless_that_would_do_harm,
    tables::a_table_is_removed_or_recopied_alone,
    tables::a_recopy_counts_once_and_for_the_table_that_has_the_name,
    tables::a_table_whose_condition_is_outdated_is_removed_and_added_again,
    tables::the_only_table_can_go_and_come_back,
    harmless::a_row_keeps_its_own_column_and_children_under_any_key,
    harmless::a_row_with_no_key_keeps_its_own_column,
    harmless::a_column_of_the_target_is_never_taken_over,
    harmless::a_kept_column_makes_way_for_its_successor,
    harmless::a_write_that_misses_its_row_heals_ours_and_spares_theirs,
    harmless::rows_with_columns_of_their_own_trade_unique_values,
    links::a_missing_database_or_an_unknown_certificate_is_named,
    logs::a_log_has_every_change_once_and_outlives_changes_of_schema,
    logs::a_log_can_start_empty_and_verify_finds_a_missing_change,
    writers::only_the_latest_lease_writes,
);

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn all_scenarios_hold_in_postgres() {
    run_all(Flavor::Postgres, Server::postgres(Release::OnPath).await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn all_scenarios_hold_in_postgres_without_the_replica_role() {
    run_all(Flavor::PlainPostgres, Server::postgres(Release::Newest).await).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn all_scenarios_hold_in_mariadb() {
    run_all(Flavor::Mysql, Server::mysql(Brand::MariaDb).await).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn all_scenarios_hold_in_mysql() {
    run_all(Flavor::Mysql, Server::mysql(Brand::Mysql(9)).await).await;
}
