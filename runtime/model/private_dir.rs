//! Folders that only their user may read or write.

use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::process::geteuid;

const GROUP_WRITES: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;

/// Creates a private folder, or makes one private. One that others could have written is refused,
/// since what it holds cannot be trusted.
pub fn provide(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let (found, shown) = (fs::metadata(folder)?, folder.display());
    ensure!(
        found.uid() == geteuid().as_raw(),
        "{shown} belongs to another user; run as that user, or name a folder of your own"
    );
    ensure!(
        !is_shared(&found),
        "other users can write to {shown}; if you trust what it holds, run `chmod 700` on it"
    );
    if found.mode() & 0o077 != 0 {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// Refuses a folder in which another user could replace what is ours.
pub fn check_parent(folder: &Path) -> Result<()> {
    let found = fs::metadata(folder)?;
    ensure!(
        [0, geteuid().as_raw()].contains(&found.uid())
            && (!is_shared(&found) || found.mode() & STICKY != 0),
        "other users can write to {}; name a folder of your own",
        folder.display()
    );
    Ok(())
}

/// Many systems give each user a group of their own, with the same number, and let it write.
fn is_shared(folder: &Metadata) -> bool {
    let is_own_group = folder.gid() == folder.uid() && folder.uid() != 0;
    folder.mode() & OTHERS_WRITE != 0 || (folder.mode() & GROUP_WRITES != 0 && !is_own_group)
}
