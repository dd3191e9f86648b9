package weir.peers.bench;

/** A reason to stop the benchmark that its message explains, with no need for a stack trace. */
final class Failure extends RuntimeException {
    private static final long serialVersionUID = 1;

    Failure(String message) {
        super(message);
    }
}
