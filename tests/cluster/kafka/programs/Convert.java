import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/** Reads each argument as a sink of Kafka Connect would, and fails if that does. */
public final class Convert {
    private Convert() {}

    public static void main(String[] values) {
        try (JsonConverter converter = new JsonConverter()) {
            converter.configure(Map.of(), false);
            for (String value : values) {
                ((Struct) converter.toConnectData("topic", value.getBytes(StandardCharsets.UTF_8)).value()).validate();
            }
        }
    }
}
