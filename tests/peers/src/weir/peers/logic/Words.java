package weir.peers.logic;

import java.util.Locale;
import java.util.function.Consumer;

/** Word count's own part. */
public final class Words {
    private Words() {}

    /** A loop, as a regular expression would cost more. */
    public static void split(String line, Consumer<String> words) {
        int start = 0;
        for (int i = 0; i <= line.length(); i++) {
            if (i == line.length() || !Character.isLetter(line.charAt(i))) {
                if (i > start) {
                    words.accept(line.substring(start, i).toLowerCase(Locale.ROOT));
                }
                start = i + 1;
            }
        }
    }
}
