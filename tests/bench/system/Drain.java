import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.StringReader;
import java.io.UncheckedIOException;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;

/**
 * Counts a connector's changes by their operation. Its arguments are the connector's settings and how many
 * changes to expect. Once it has them, it prints the nanoseconds and the counts, and waits to be killed.
 *
 * <p>Changes of a table called ping are not counted. At the first, it says so, and takes nothing more until
 * its input is closed.
 */
public final class Drain implements DebeziumEngine.ChangeConsumer<ChangeEvent<String, String>> {
    private static final String SETTINGS = """
        name = bench
        topic.prefix = bench
        database.hostname = 127.0.0.1
        database.password =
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
        settings.load(new StringReader(SETTINGS + arguments[0]));
        Drain drain = new Drain(Long.parseLong(arguments[1]));
        DebeziumEngine.create(Json.class).using(settings).notifying(drain).build().run();
        System.exit(1);
    }

    private static void hold() {
        System.out.println("held");
        try {
            System.in.readAllBytes();
        } catch (IOException cause) {
            throw new UncheckedIOException(cause);
        }
    }

    @Override
    public void handleBatch(
            List<ChangeEvent<String, String>> events,
            DebeziumEngine.RecordCommitter<ChangeEvent<String, String>> offsets)
            throws InterruptedException {
        for (ChangeEvent<String, String> event : events) {
            if (event.destination().endsWith(".ping")) {
                hold();
                offsets.markProcessed(event);
                continue;
            }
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
