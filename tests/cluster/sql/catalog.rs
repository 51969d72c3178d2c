//! The catalog, the help procedures and the diagnostic views, and that gRPC tells the same.

use super::*;

/// Each query, and its columns in order.
const SHAPES: [(&str, &str); 14] = [
    (
        "SELECT * FROM cdc.dbo_t_CT",
        "__$start_lsn __$end_lsn __$seqval __$operation __$update_mask id v __$command_id",
    ),
    (
        "SELECT * FROM cdc.fn_cdc_get_all_changes_dbo_t(@lsn, @lsn, 'all')",
        "__$start_lsn __$seqval __$operation __$update_mask id v",
    ),
    (
        "SELECT * FROM cdc.fn_cdc_get_net_changes_dbo_t(@lsn, @lsn, 'all')",
        "__$start_lsn __$operation __$update_mask id v",
    ),
    (
        "SELECT * FROM cdc.change_tables",
        "object_id version source_object_id capture_instance start_lsn end_lsn \
         supports_net_changes has_drop_pending role_name index_name filegroup_name create_date \
         partition_switch",
    ),
    (
        "SELECT * FROM cdc.captured_columns",
        "object_id column_name column_id column_type column_ordinal is_computed",
    ),
    ("SELECT * FROM cdc.index_columns", "object_id column_name index_ordinal column_id"),
    (
        "SELECT * FROM cdc.ddl_history",
        "source_object_id object_id required_column_update ddl_command ddl_lsn ddl_time",
    ),
    (
        "SELECT * FROM cdc.lsn_time_mapping",
        "start_lsn tran_begin_time tran_end_time tran_id tran_begin_lsn",
    ),
    (
        "EXEC sys.sp_cdc_help_change_data_capture",
        "source_schema source_table capture_instance object_id source_object_id start_lsn end_lsn \
         supports_net_changes has_drop_pending role_name index_name filegroup_name create_date \
         index_column_list captured_column_list",
    ),
    (
        "EXEC sys.sp_cdc_get_captured_columns 'dbo_t'",
        "source_schema source_table capture_instance column_name column_id column_ordinal \
         data_type character_maximum_length numeric_precision numeric_precision_radix \
         numeric_scale datetime_precision",
    ),
    (
        "EXEC sys.sp_cdc_get_ddl_history 'dbo_t'",
        "source_schema source_table capture_instance required_column_update ddl_command ddl_lsn \
         ddl_time",
    ),
    (
        "EXEC sys.sp_cdc_help_jobs",
        "job_id job_type maxtrans maxscans continuous pollinginterval retention threshold",
    ),
    (
        "SELECT * FROM sys.dm_cdc_log_scan_sessions",
        "session_id start_time end_time duration scan_phase error_count start_lsn current_lsn \
         end_lsn tran_count last_commit_lsn last_commit_time log_record_count schema_change_count \
         command_count first_begin_cdc_lsn last_commit_cdc_lsn last_commit_cdc_time latency \
         empty_scan_count failed_sessions_count",
    ),
    (
        "SELECT * FROM sys.dm_cdc_errors",
        "session_id phase_number entry_time error_number error_severity error_state error_message \
         start_lsn begin_lsn sequence_value",
    ),
];

#[tokio::test]
async fn results_have_the_columns_of_sql_server() {
    let (_cluster, client, sql) = start_sql().await;
    let lsn = commit(&client, insert(1, "a")).await;
    sql.run(&format!("EXEC sys.sp_cdc_scan; DECLARE @lsn binary(10) = {lsn}")).await;
    for (query, expected) in SHAPES {
        let messages = sql.0.simple_query(query).await.expect(query);
        let SimpleQueryMessage::RowDescription(columns) = &messages[0] else { panic!("{query}") };
        let names = Vec::from_iter(columns.iter().map(|column| column.name()));
        assert_eq!(names.join(" "), expected, "{query}");
    }
}

#[tokio::test]
async fn the_help_procedures_and_grpc_describe_what_sql_set_up() {
    let (_cluster, client, sql) = start_sql().await;
    sql.run(
        "CREATE SCHEMA Port;
        CREATE TABLE Port.Fees (Id int PRIMARY KEY, Hidden int, Fee decimal(9,2), Note varchar(7));
        EXEC sys.sp_cdc_enable_table 'port', 'fees', @role_name = 'clerks',
            @captured_column_list = 'note, fee, id', @filter = 'Fee > 0';
        ALTER TABLE Port.Fees RENAME COLUMN Note TO Remark;
        EXEC sys.sp_cdc_scan",
    )
    .await;

    let help = "EXEC sys.sp_cdc_help_change_data_capture";
    assert_eq!(sql.rows(help).await.len(), 2);
    let one = format!("{help} @source_schema = 'Port', @source_name = 'Fees'");
    let names = "source_schema source_table capture_instance supports_net_changes role_name";
    assert_eq!(sql.pick(&one, names).await, ["Port,Fees,Port_Fees,1,clerks"]);
    assert_eq!(sql.pick(&one, "index_column_list").await, ["[Id]"]);
    assert_eq!(sql.pick(&one, "captured_column_list").await, ["[Id], [Fee], [Remark]"]);
    assert!(sql.refused(&format!("{help} 'Port'"), "").await.contains("error 22972"));

    let columns = "EXEC sys.sp_cdc_get_captured_columns @capture_instance = 'port_fees'";
    let ordinals = sql.pick(columns, "column_name column_id column_ordinal").await;
    assert_eq!(ordinals, ["Id,1,1", "Fee,3,2", "Remark,4,3"]);
    let sizes = sql.pick(columns, "character_maximum_length numeric_precision numeric_scale").await;
    assert_eq!(sizes[1..], ["NULL,9,2", "7,NULL,NULL"]);
    let unknown = sql.refused("EXEC sys.sp_cdc_get_captured_columns 'nowhere'", "").await;
    assert!(unknown.contains("error 22981"), "{unknown}");
    let history = sql.pick("EXEC sys.sp_cdc_get_ddl_history 'Port_Fees'", "ddl_command").await;
    assert_eq!(history, ["ALTER TABLE Port.Fees RENAME COLUMN Note TO Remark"]);

    let instances = client.list_instances().await.unwrap();
    let fees = instances.iter().find(|instance| instance.role == "clerks").unwrap();
    assert_eq!((&*fees.filter, fees.all_columns), ("Fee > 0", false));
    let same = format!(
        "SELECT capture_instance FROM cdc.change_tables
        WHERE start_lsn = {0} AND sys.fn_cdc_get_min_lsn(capture_instance) = {0}",
        fees.min_lsn
    );
    assert_eq!(sql.rows(&same).await, ["Port_Fees"]);

    let jobs = async |names| sql.pick("EXEC sys.sp_cdc_help_jobs", names).await;
    assert_eq!(jobs("job_type retention").await, ["capture,0", "cleanup,4320"]);
    sql.run(
        "EXEC sys.sp_cdc_change_job 'capture', 50, NULL, 1, 2;
        EXEC sys.sp_cdc_change_job @maxtrans = 60;
        EXEC sys.sp_cdc_change_job 'cleanup', @retention = 90;
        EXEC sys.sp_cdc_stop_job",
    )
    .await;
    assert_eq!(jobs("maxtrans pollinginterval retention").await, ["60,2,0", "0,0,90"]);
    let main = client.list_databases().await.unwrap().remove(0);
    assert_eq!(main.retention.unwrap().max_age, seconds(90 * 60));
    let job =
        CaptureJob { stopped: true, polling_interval: seconds(2), max_transactions: Some(60) };
    assert_eq!(main.capture_job, Some(job));
}
