import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.Date;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Timestamp;
import java.time.Instant;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.List;

/** JDBC against the server that libpq's variables name, as `clients.rs` fills it. */
public final class Metadata {
    private Metadata() {}

    public static void main(String[] arguments) throws SQLException {
        String url = "jdbc:postgresql://%s:%s/master".formatted(System.getenv("PGHOST"), System.getenv("PGPORT"));
        try (Connection connection = DriverManager.getConnection(url, System.getenv("PGUSER"), System.getenv("PGPASSWORD"))) {
            database(connection.getMetaData());
            statements(connection);
        }
    }

    private static void database(DatabaseMetaData all) throws SQLException {
        equal(rows(all.getCatalogs(), "TABLE_CAT"), "master");
        equal(rows(all.getSchemas(), "TABLE_SCHEM"), "archive; information_schema; pg_catalog; public");
        String[] kinds = {"TABLE", "VIEW", "FOREIGN TABLE"};
        equal(rows(all.getTables(null, null, "%", kinds), "TABLE_SCHEM TABLE_NAME TABLE_TYPE"),
                "public far FOREIGN TABLE; archive old TABLE; public sale TABLE; public cheap VIEW");
        equal(rows(all.getColumns(null, "public", "sale", "%"), "COLUMN_NAME TYPE_NAME COLUMN_SIZE IS_NULLABLE COLUMN_DEF IS_AUTOINCREMENT"),
                "id int8 19 NO null YES; code varchar 20 NO null NO; price numeric 10 YES 1.5 NO; "
                        + "Day date 13 YES null NO; sold timestamptz 35 YES null NO");
        equal(rows(all.getColumns(null, "public", "cheap", "p%"), "COLUMN_NAME DECIMAL_DIGITS"), "price 2");
        equal(rows(all.getPrimaryKeys(null, "public", "sale"), "PK_NAME COLUMN_NAME KEY_SEQ"), "sale_pkey id 1");
        equal(rows(all.getIndexInfo(null, "public", "sale", false, false), "INDEX_NAME COLUMN_NAME ORDINAL_POSITION NON_UNIQUE"),
                "once_a_day Day 1 f; once_a_day code 2 f; sale_pkey id 1 f; by_price price 1 t");
        equal(rows(all.getImportedKeys(null, "public", "sale"), "FK_NAME"), "");
        equal(rows(all.getFunctions(null, "public", "%"), "FUNCTION_NAME"), "twice");
        equal(rows(all.getFunctionColumns(null, "public", "twice", "%"), "COLUMN_NAME TYPE_NAME"), "returnValue int8; x int4");
        equal(rows(all.getTablePrivileges(null, "public", "cheap"), "GRANTEE PRIVILEGE").contains("ana SELECT"), true);
        equal(rows(all.getTypeInfo(), "TYPE_NAME DATA_TYPE").contains("numeric 2;"), true);
        equal(all.getSQLKeywords().contains("ilike"), true);
        equal(all.getConnection().getTransactionIsolation(), Connection.TRANSACTION_REPEATABLE_READ);
    }

    private static void statements(Connection connection) throws SQLException {
        Timestamp sold = Timestamp.from(Instant.parse("2024-02-29T13:05:00.5Z"));
        connection.setAutoCommit(false);
        try (PreparedStatement insert = connection.prepareStatement("INSERT INTO sale (code, price, \"Day\", sold) VALUES (?, ?, ?, ?)", new String[] {"id"})) {
            for (int number = 0; number < 10; number++) {
                insert.setString(1, "c" + number);
                insert.setBigDecimal(2, BigDecimal.valueOf(number * 25L, 2));
                insert.setObject(3, LocalDate.of(2024, 2, 29));
                insert.setTimestamp(4, sold);
                insert.addBatch();
            }
            equal(insert.executeBatch().length, 10);
            equal(rows(insert.getGeneratedKeys(), "id"), "5; 6; 7; 8; 9; 10; 11; 12; 13; 14");
        }
        connection.commit();

        try (PreparedStatement select = connection.prepareStatement("SELECT code, price, \"Day\", sold FROM sale WHERE id = ? AND \"Day\" = ?")) {
            // From the fifth time on, the driver prepares it on the server and asks for binary values.
            for (int number = 0; number < 10; number++) {
                select.setInt(1, 5 + number);
                select.setDate(2, Date.valueOf("2024-02-29"));
                ResultSet row = select.executeQuery();
                equal(row.next(), true);
                equal(List.of(row.getString(1), row.getBigDecimal(2), row.getObject(3, LocalDate.class), row.getTimestamp(4)),
                        List.of("c" + number, BigDecimal.valueOf(number * 25L, 2), LocalDate.of(2024, 2, 29), sold));
            }
            ResultSetMetaData columns = select.getMetaData();
            equal(List.of(columns.getColumnLabel(2), columns.getColumnTypeName(2), columns.getPrecision(2), columns.getScale(2)),
                    List.of("price", "numeric", 10, 2));
            equal(List.of(columns.getColumnClassName(4), columns.isAutoIncrement(1)), List.of("java.sql.Timestamp", false));
        }
    }

    /** These columns of each row, with spaces between them, and semicolons between the rows. */
    private static String rows(ResultSet found, String columns) throws SQLException {
        List<String> rows = new ArrayList<>();
        while (found.next()) {
            List<String> values = new ArrayList<>();
            for (String column : columns.split(" ")) {
                values.add(found.getString(column));
            }
            rows.add(String.join(" ", values));
        }
        return String.join("; ", rows);
    }

    private static void equal(Object found, Object expected) {
        if (!expected.equals(found)) {
            throw new AssertionError(found + " is not " + expected);
        }
    }
}
