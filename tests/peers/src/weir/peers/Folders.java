package weir.peers;

import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;

/** Clean-up of throwaway folders. */
public final class Folders {
    private Folders() {}

    /** Deletes a folder and all that it holds, as far as it can, following no links. */
    public static void delete(Path path) {
        File[] children = Files.isSymbolicLink(path) ? null : path.toFile().listFiles();
        if (children != null) {
            for (File child : children) {
                delete(child.toPath());
            }
        }
        path.toFile().delete();
    }
}
