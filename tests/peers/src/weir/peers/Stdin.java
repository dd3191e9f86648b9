package weir.peers;

import java.io.IOException;
import java.io.OutputStream;

/** Ties a server's life to that of the test that started it. */
final class Stdin {
    private Stdin() {}

    /** Returns at once, and ends the process when stdin closes. */
    static void exitWhenClosed() {
        new Thread(Stdin::drainAndExit).start();
    }

    private static void drainAndExit() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException e) {
            System.err.println("stopping, as stdin cannot be read: " + e.getMessage());
        }
        System.exit(0);
    }
}
