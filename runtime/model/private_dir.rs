//! Folders that only their user may read or write.

use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::process::geteuid;

const GROUP_WRITES: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;
const OWNER_ONLY: u32 = 0o700;
const GROUP_AND_OTHERS: u32 = 0o077;
const ROOT_UID: u32 = 0;

/// Creates a private folder, or makes an existing folder private. A folder that other users could have written
/// to is refused, since what it holds cannot be trusted.
pub fn create_or_restrict(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(folder)?;
    let metadata = fs::metadata(folder)?;
    let shown = folder.display();
    ensure!(
        metadata.uid() == geteuid().as_raw(),
        "{shown} belongs to another user; run as that user, or name a folder of your own"
    );
    ensure!(
        !is_writable_by_others(&metadata),
        "other users can write to {shown}; if you trust what it holds, run `chmod 700` on it"
    );
    if metadata.mode() & GROUP_AND_OTHERS != 0 {
        fs::set_permissions(folder, Permissions::from_mode(OWNER_ONLY))?;
    }
    Ok(())
}

/// Refuses a folder in which another user could replace this user's files.
pub fn check_parent(folder: &Path) -> Result<()> {
    let metadata = fs::metadata(folder)?;
    ensure!(
        [ROOT_UID, geteuid().as_raw()].contains(&metadata.uid())
            && (!is_writable_by_others(&metadata) || metadata.mode() & STICKY != 0),
        "other users can write to {}; name a folder of your own",
        folder.display()
    );
    Ok(())
}

/// Whether other users can write to a folder. Many systems give each user a group of their own, with the user's
/// number, and let that group write. Such a group does not count.
fn is_writable_by_others(folder: &Metadata) -> bool {
    let is_own_group = folder.gid() == folder.uid() && folder.uid() != ROOT_UID;
    folder.mode() & OTHERS_WRITE != 0 || (folder.mode() & GROUP_WRITES != 0 && !is_own_group)
}
