package weir.peers.oracle;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;

/**
 * Says what Kafka Streams does with a case, for tests/e2e/conformance. Answers each line of stdin,
 * {@code {"operator": {...}, "inputs": [[topic, key, value, timestamp], ...]}}, with an {@link Answer} on one line.
 */
public final class Oracle {
    private Oracle() {}

    public static void main(String[] args) throws IOException {
        ObjectMapper json = new ObjectMapper();
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (String line = in.readLine(); line != null; line = in.readLine()) {
            JsonNode question = json.readTree(line);
            try {
                Answer answer = Run.of(question.required("operator"), question.required("inputs"));
                out.println(json.writeValueAsString(answer));
            } catch (RuntimeException e) {
                // One bad case must not fail the tests that share this process.
                e.printStackTrace();
                out.println(json.createObjectNode().put("error", e.toString()));
            }
        }
    }
}
