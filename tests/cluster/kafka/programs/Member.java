import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A member of a group. It fails at a record that Kafka's own partitioner would have put elsewhere. */
public final class Member {
    private Member() {}

    public static void main(String[] arguments) {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("group.id", arguments[1]);
        settings.put("auto.offset.reset", "earliest");
        settings.put("auto.commit.interval.ms", "200");
        settings.put("session.timeout.ms", "6000");
        settings.put("heartbeat.interval.ms", "500");
        if (arguments.length > 3) {
            String module = arguments[4].equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
            settings.put("security.protocol", "SASL_SSL");
            settings.put("ssl.truststore.type", "PEM");
            settings.put("ssl.truststore.location", arguments[3]);
            settings.put("sasl.mechanism", arguments[4]);
            settings.put("sasl.jaas.config",
                    "org.apache.kafka.common.security.%s required username='%s' password='%s';"
                            .formatted(module, arguments[5], arguments[6]));
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(arguments[2]));
            int partitions = consumer.partitionsFor(arguments[2]).size();
            while (true) {
                for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(200))) {
                    byte[] key = record.key().getBytes(StandardCharsets.UTF_8);
                    if (BuiltInPartitioner.partitionForKey(key, partitions) != record.partition()) {
                        throw new IllegalStateException("in the wrong partition: " + record);
                    }
                    System.out.print(record.partition() + " " + record.offset() + " " + record.key() + "\n");
                }
            }
        }
    }
}
