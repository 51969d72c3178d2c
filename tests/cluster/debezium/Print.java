import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.PrintStream;
import java.io.StringReader;
import java.nio.charset.StandardCharsets;
import java.util.Properties;

/**
 * Runs one engine for each argument, which has its settings, and prints their records to the file
 * "records" as kcat would. In place of a record of the table "done", it prints that word to its output.
 */
public final class Print {
    private static final String SETTINGS = """
        database.hostname = 127.0.0.1
        database.password =
        offset.storage = org.apache.kafka.connect.storage.MemoryOffsetBackingStore
        poll.interval.ms = 20
        # A row that it cannot read is left out, where it would stop for good.
        event.processing.failure.handling.mode = warn
        """;
    private static final ObjectMapper JSON = new ObjectMapper();

    private Print() {}

    public static void main(String[] arguments) throws IOException {
        PrintStream out = new PrintStream("records", StandardCharsets.UTF_8);
        for (String own : arguments) {
            Properties settings = new Properties();
            settings.load(new StringReader(SETTINGS + own));
            new Thread(DebeziumEngine.create(Json.class, Json.class, Json.class).using(settings)
                    .notifying(event -> print(event, out)).using(Print::fail).build()).start();
        }
    }

    private static void fail(boolean isSuccess, String message, Throwable cause) {
        System.err.println(message);
        Runtime.getRuntime().halt(1);
    }

    private static void print(ChangeEvent<String, String> event, PrintStream out) {
        if (event.destination().endsWith(".done")) {
            out.flush();
            System.out.println("done");
            return;
        }
        ObjectNode record = JSON.createObjectNode().put("topic", event.destination());
        ArrayNode headers = record.put("key", event.key()).put("payload", event.value()).putArray("headers");
        event.<String>headers().forEach(header -> headers.add(header.getKey()).add(header.getValue()));
        out.println(record);
    }
}
