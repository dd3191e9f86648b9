package weir.peers.bench;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Arrays;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.TimeUnit;

/** A proxy on loopback that delays all bytes alike in each direction, as a link between regions does. */
final class DelayedLink implements AutoCloseable {
    static final int DELAY_MS = 50;

    private final ServerSocket listener = new ServerSocket(0, 0, InetAddress.getLoopbackAddress());

    /** Some bytes, and the {@link System#nanoTime} at which they arrive. No bytes mean the end. */
    private record Packet(byte[] bytes, long due) {}

    private interface Work {
        void run() throws IOException, InterruptedException;
    }

    DelayedLink() throws IOException {}

    String address() {
        return listener.getInetAddress().getHostAddress() + ":" + listener.getLocalPort();
    }

    /** Starts passing connections on to this port of loopback. */
    void forwardTo(int port) {
        inBackground(() -> {
            while (true) {
                Socket client = listener.accept();
                Socket broker = new Socket(listener.getInetAddress(), port);
                carry(client, broker);
                carry(broker, client);
            }
        });
    }

    private static void carry(Socket from, Socket to) throws IOException {
        to.setTcpNoDelay(true);
        BlockingQueue<Packet> underWay = new ArrayBlockingQueue<>(1024);
        inBackground(() -> {
            byte[] buffer = new byte[64 * 1024];
            try {
                for (int count; (count = from.getInputStream().read(buffer)) > 0; ) {
                    underWay.put(new Packet(Arrays.copyOf(buffer, count), System.nanoTime() + DELAY_MS * 1_000_000L));
                }
            } finally {
                underWay.put(new Packet(new byte[0], 0));
            }
        });
        inBackground(() -> {
            try (to) {
                for (Packet packet; (packet = underWay.take()).bytes().length > 0; ) {
                    TimeUnit.NANOSECONDS.sleep(packet.due() - System.nanoTime());
                    to.getOutputStream().write(packet.bytes());
                }
            }
        });
    }

    private static void inBackground(Work work) {
        Thread thread = new Thread(() -> {
            try {
                work.run();
            } catch (IOException | InterruptedException closed) {
                // An engine or the link has been stopped.
            }
        });
        thread.setDaemon(true);
        thread.start();
    }

    @Override
    public void close() throws IOException {
        listener.close();
    }
}
