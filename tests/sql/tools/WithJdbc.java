import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;

/** Prints what pgJDBC sees of schema.sql. The arguments are a URL and a user. */
public class WithJdbc {
    static void print(ResultSet rows, String columns) throws SQLException {
        while (rows.next()) {
            for (String column : columns.split(" ")) {
                System.out.print(rows.getString(column) + "|");
            }
            System.out.println();
        }
    }

    public static void main(String[] arguments) throws SQLException {
        try (var connection = DriverManager.getConnection(arguments[0], arguments[1], "")) {
            DatabaseMetaData found = connection.getMetaData();
            print(found.getSchemas(null, "sho%"), "TABLE_SCHEM");
            print(found.getTables(null, "shop", "%", new String[] {"TABLE", "VIEW"}),
                "TABLE_SCHEM TABLE_NAME TABLE_TYPE REMARKS");
            print(found.getColumns(null, "shop", "%", "%"),
                "TABLE_NAME COLUMN_NAME DATA_TYPE TYPE_NAME COLUMN_SIZE DECIMAL_DIGITS NULLABLE"
                    + " COLUMN_DEF ORDINAL_POSITION IS_AUTOINCREMENT");
            print(found.getPrimaryKeys(null, "shop", "orders"), "COLUMN_NAME KEY_SEQ PK_NAME");
            print(found.getImportedKeys(null, "shop", "orders"),
                "PKTABLE_NAME PKCOLUMN_NAME FKCOLUMN_NAME KEY_SEQ UPDATE_RULE DELETE_RULE FK_NAME PK_NAME");
            print(found.getIndexInfo(null, "shop", "orders", false, true),
                "INDEX_NAME NON_UNIQUE ORDINAL_POSITION COLUMN_NAME ASC_OR_DESC");
            var columns = connection.createStatement().executeQuery("SELECT * FROM shop.orders").getMetaData();
            for (int at = 1; at <= columns.getColumnCount(); at++) {
                System.out.println(columns.getColumnName(at) + " " + columns.getColumnTypeName(at));
            }
        }
    }
}
