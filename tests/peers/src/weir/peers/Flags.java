package weir.peers;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** A command line of {@code --name value} pairs, which allows the names in its usage text. */
public final class Flags {
    private final String usage;
    private final Map<String, String> values = new HashMap<>();

    public Flags(String usage, String[] args) {
        this.usage = usage;
        List<String> names = Pattern.compile("--[a-z-]+").matcher(usage).results().map(m -> m.group()).toList();
        for (int i = 0; i < args.length; i += 2) {
            if (!names.contains(args[i])) {
                refuse("there is no flag " + args[i]);
            } else if (i + 1 == args.length) {
                refuse(args[i] + " needs a value");
            }
            values.put(args[i], args[i + 1]);
        }
    }

    /** A required flag. */
    public String text(String name) {
        if (!values.containsKey(name)) {
            refuse(name + " is required");
        }
        return values.get(name);
    }

    /** A required flag, whose value must match a regular expression. */
    public String matching(String name, String pattern) {
        if (!text(name).matches(pattern)) {
            refuse(name + " cannot be " + text(name));
        }
        return text(name);
    }

    public int count(String name) {
        return Integer.parseInt(matching(name, "\\d{1,9}"));
    }

    public Flags withDefault(String name, Object value) {
        values.putIfAbsent(name, value.toString());
        return this;
    }

    private void refuse(String reason) {
        System.err.println("error: " + reason + "\nusage: " + usage);
        System.exit(2);
    }
}
