//! Our initiator against the kernel's target. Both run inside the guest.

use crate::guest::Script;

#[test]
#[ignore = "needs the lab guest; run scripts/test"]
fn the_tools_work_with_the_kernels_target() {
    Script::new("tools").start().finish();
}

#[test]
#[ignore = "needs the lab guest; run scripts/test"]
fn the_initiator_follows_changes_of_the_kernels_target() {
    Script::new("changes").start().finish();
}
