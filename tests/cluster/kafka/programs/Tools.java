import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringSerializer;

/** Asks what Kafka's tools and the sources of Spark and Flink ask, of a topic with two partitions. */
public final class Tools {
    private Tools() {}

    public static void main(String[] arguments) throws ExecutionException, InterruptedException {
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0]);
        String topic = arguments[1];
        TopicPartition first = new TopicPartition(topic, 0);
        try (Admin admin = Admin.create(settings);
                var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            say("topics", admin.listTopics().names().get());
            say("partitions", admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().size());
            var ends = Map.of(first, OffsetSpec.latest(), new TopicPartition(topic, 1), OffsetSpec.latest());
            say("records", admin.listOffsets(ends).all().get().values().stream().mapToLong(end -> end.offset()).sum());
            var since = admin.listOffsets(Map.of(first, OffsetSpec.forTimestamp(1)));
            say("first since 1970", since.partitionResult(first).get().offset());
            ConfigResource resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
            var config = admin.describeConfigs(List.of(resource)).all().get().get(resource);
            say("cleanup", config.get("cleanup.policy").value());

            admin.alterConsumerGroupOffsets("moved", Map.of(first, new OffsetAndMetadata(3))).all().get();
            var committed = admin.listConsumerGroupOffsets("moved").partitionsToOffsetAndMetadata().get();
            say("committed", committed.get(first).offset());
            sayGroups(admin);
            say("state", admin.describeConsumerGroups(List.of("moved")).all().get().get("moved").groupState());
            admin.deleteConsumerGroups(List.of("moved")).all().get();
            sayGroups(admin);

            sayRefusal("produce", producer.send(new ProducerRecord<>(topic, "key", "value")));
            sayRefusal("create", admin.createTopics(List.of(new NewTopic("new", 1, (short) 1))).all());
        }
    }

    private static void say(String what, Object answer) {
        System.out.println(what + ": " + answer);
    }

    private static void sayGroups(Admin admin) throws ExecutionException, InterruptedException {
        say("groups", admin.listGroups().all().get().stream().map(group -> group.groupId()).toList());
    }

    private static void sayRefusal(String what, Future<?> answer) throws InterruptedException {
        try {
            say(what, answer.get());
        } catch (ExecutionException refusal) {
            say(what, refusal.getCause().getMessage());
        }
    }
}
