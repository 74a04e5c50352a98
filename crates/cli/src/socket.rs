//! Where the RPC socket is when nobody says.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, io};

/// SPDK's.
pub const SPDK: &str = "/var/tmp/spdk.sock";
const OF_ROOT: &str = "/run/ripstop/rpc.sock";

/// Where a target of this user listens.
pub fn for_server() -> io::Result<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return Ok(OF_ROOT.into());
    }
    of_user().ok_or_else(|| io::Error::other("this user has no runtime directory of its own"))
}

/// Where a client looks, in order.
pub fn for_client() -> Vec<PathBuf> {
    let mut all = Vec::from_iter(for_server().into_iter().chain([OF_ROOT.into(), SPDK.into()]));
    all.dedup();
    all
}

fn of_user() -> Option<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let given = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|it| it.is_absolute());
    let usual = PathBuf::from(format!("/run/user/{user}"));
    // In another user's folder, that user could put a socket of their own in its place.
    let is_ours = |folder: &Path| folder.metadata().is_ok_and(|it| it.uid() == user);
    let folder = given.into_iter().chain([usual]).find(|folder| is_ours(folder)).or_else(|| {
        // A container or a cron job has none.
        let own = env::temp_dir().join(format!("ripstop-{user}"));
        std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700)
            .create(&own)
            .ok();
        (!own.is_symlink() && is_ours(&own)).then_some(own)
    })?;
    Some(folder.join("ripstop/rpc.sock"))
}
