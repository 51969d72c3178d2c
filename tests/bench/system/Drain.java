import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.StringReader;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;

/**
 * Counts the changes of a slot by their operation. Its arguments are the port, the slot and how many
 * changes to expect. Once it has them, it prints the nanoseconds and the counts, and waits to be killed.
 */
public final class Drain implements DebeziumEngine.ChangeConsumer<ChangeEvent<String, String>> {
    private static final String SETTINGS = """
        name = bench
        topic.prefix = bench
        connector.class = io.debezium.connector.postgresql.PostgresConnector
        plugin.name = pgoutput
        database.hostname = 127.0.0.1
        database.port = %1$s
        database.user = postgres
        database.password =
        database.dbname = postgres
        database.sslmode = disable
        slot.name = %2$s
        publication.name = %2$s
        snapshot.mode = no_data
        offset.storage = org.apache.kafka.connect.storage.MemoryOffsetBackingStore
        # The rest makes it faster than its defaults do.
        converter.schemas.enable = false
        tombstones.on.delete = false
        max.batch.size = 4096
        max.queue.size = 16384
        poll.interval.ms = 10
        """;
    private static final String OPERATION = "\"op\":\"";

    private final long[] counts = new long[3];
    private final long expected;
    private Long began;

    private Drain(long expected) {
        this.expected = expected;
    }

    public static void main(String[] arguments) throws IOException {
        Properties settings = new Properties();
        settings.load(new StringReader(SETTINGS.formatted(arguments[0], arguments[1])));
        Drain drain = new Drain(Long.parseLong(arguments[2]));
        DebeziumEngine.create(Json.class).using(settings).notifying(drain).build().run();
        System.exit(1);
    }

    @Override
    public void handleBatch(
            List<ChangeEvent<String, String>> events,
            DebeziumEngine.RecordCommitter<ChangeEvent<String, String>> offsets)
            throws InterruptedException {
        for (ChangeEvent<String, String> event : events) {
            if (began == null) {
                began = System.nanoTime();
            }
            String json = event.value();
            counts["cud".indexOf(json.charAt(json.lastIndexOf(OPERATION) + OPERATION.length()))]++;
            offsets.markProcessed(event);
        }
        offsets.markBatchFinished();
        if (Arrays.stream(counts).sum() >= expected) {
            long time = System.nanoTime() - began;
            System.out.println("drained " + List.of(time, counts[0], counts[1], counts[2]));
        }
    }
}
