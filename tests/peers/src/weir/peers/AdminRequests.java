package weir.peers;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.GroupListing;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.quota.ClientQuotaFilter;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Does for a test what Kafka's command-line tools do for an operator.
 *
 * <p>Each line of stdin is a JSON object with {@code brokers}, {@code request} and that request's
 * fields. It is answered by a line with {@code result}, or with {@code error}.
 */
final class AdminRequests {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final String PRODUCE_QUOTA = "producer_byte_rate";

    private AdminRequests() {}

    /** Returns at once. Runs {@code onClose} when stdin closes. */
    static void serve(PrintStream stdout, Runnable onClose) {
        BufferedReader stdin = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        new Thread(() -> {
            try {
                stdin.lines().forEach(line -> stdout.println(JSON.<JsonNode>valueToTree(answer(line))));
            } finally {
                onClose.run();
            }
        }).start();
    }

    /** Both coordinators create and load their topics on first use, which no test should wait for. */
    static void awaitCoordinators(String brokers) throws Exception {
        String id = "broker-readiness";
        Map<String, Object> transactional = Map.of("bootstrap.servers", brokers, "transactional.id", id);
        try (Admin admin = connect(brokers);
                var producer = new KafkaProducer<>(transactional, new ByteArraySerializer(), new ByteArraySerializer())) {
            var offsets = admin.listConsumerGroupOffsets(id).all();
            producer.initTransactions();
            offsets.get();
        }
    }

    private static Admin connect(String brokers) {
        return Admin.create(Map.of("bootstrap.servers", brokers));
    }

    private static Map<String, Object> answer(String line) {
        try {
            return Map.of("result", perform(JSON.readTree(line)));
        } catch (ExecutionException e) {
            return Map.of("error", e.getCause().toString());
        } catch (Exception e) {
            return Map.of("error", e.toString());
        }
    }

    private static Object perform(JsonNode request) throws Exception {
        String brokers = request.get("brokers").asText();
        String group = request.path("group").asText();
        try (Admin admin = connect(brokers)) {
            switch (request.get("request").asText()) {
                case "await-coordinators" -> awaitCoordinators(brokers);
                case "list-groups" -> {
                    return admin.listGroups().all().get().stream().map(GroupListing::groupId).sorted().toList();
                }
                case "delete-group" -> admin.deleteConsumerGroups(List.of(group)).all().get();
                case "delete-offsets" -> deleteOffsets(admin, group, request.get("topic").asText());
                case "set-produce-quota" -> setProduceQuota(admin, request.get("client").asText(), request.get("rate"));
                case "allow" -> allow(admin, request);
                case "elect-preferred-leaders" -> admin.electLeaders(ElectionType.PREFERRED, null).partitions().get();
                default -> throw new IllegalArgumentException("there is no request " + request.get("request"));
            }
        }
        return true;
    }

    private static void deleteOffsets(Admin admin, String group, String topic) throws Exception {
        Set<TopicPartition> partitions =
                new HashSet<>(admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get().keySet());
        partitions.removeIf(partition -> !partition.topic().equals(topic));
        if (partitions.isEmpty()) {
            throw new IllegalArgumentException(group + " has no offsets in " + topic);
        }
        admin.deleteConsumerGroupOffsets(group, partitions).all().get();
    }

    /** A null rate removes the quota. */
    private static void setProduceQuota(Admin admin, String client, JsonNode rate) throws Exception {
        Double wanted = rate.isNull() ? null : Double.valueOf(rate.asDouble());
        var entity = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, client));
        var change = new ClientQuotaAlteration(entity, List.of(new ClientQuotaAlteration.Op(PRODUCE_QUOTA, wanted)));
        admin.alterClientQuotas(List.of(change)).all().get();
        awaitBrokers(() -> {
            var quotas = admin.describeClientQuotas(ClientQuotaFilter.all()).entities().get();
            return Objects.equals(quotas.getOrDefault(entity, Map.of()).get(PRODUCE_QUOTA), wanted);
        });
    }

    private static void allow(Admin admin, JsonNode request) throws Exception {
        ResourceType type = ResourceType.fromString(request.get("resource").asText());
        var pattern = new ResourcePattern(type, request.get("prefix").asText(), PatternType.PREFIXED);
        String principal = "User:" + request.get("user").asText();
        List<AclBinding> acls = new ArrayList<>();
        for (JsonNode name : request.get("operations")) {
            AclOperation operation = AclOperation.fromString(name.asText().replaceAll("(?<=[a-z])(?=[A-Z])", "_"));
            acls.add(new AclBinding(pattern, new AccessControlEntry(principal, "*", operation, AclPermissionType.ALLOW)));
        }
        admin.createAcls(acls).all().get();
        for (AclBinding acl : acls) {
            awaitBrokers(() -> !admin.describeAcls(acl.toFilter()).values().get().isEmpty());
        }
    }

    /** The controller answers before the brokers have heard of a change. */
    private static void awaitBrokers(Callable<Boolean> showChange) throws Exception {
        while (!showChange.call()) {
            Thread.sleep(10);
        }
    }
}
