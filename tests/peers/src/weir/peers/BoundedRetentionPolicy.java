package weir.peers;

import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses a topic that keeps its records for ever, as some hosted services do. */
public final class BoundedRetentionPolicy implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata topic) {
        if ("-1".equals(topic.configs().get("retention.ms"))) {
            throw new PolicyViolationException("this service does not offer unlimited retention");
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
