//! Making a system call fail, which needs no privilege.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::{env, panic, thread};

/// Runs `work` on a thread where `call` fails with `errno`, as it does on the threads it starts.
pub fn refusing<T: Send>(call: libc::c_long, errno: i32, work: impl FnOnce() -> T + Send) -> T {
    let refuse = SeccompAction::Errno(errno.cast_unsigned());
    let architecture = env::consts::ARCH.try_into().unwrap();
    let rules = [(call, Vec::new())].into();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture).unwrap();
    let program = BpfProgram::try_from(filter).unwrap();
    let filtered = || {
        seccompiler::apply_filter(&program).expect("this test needs seccomp");
        work()
    };
    thread::scope(|scope| scope.spawn(filtered).join().unwrap_or_else(|p| panic::resume_unwind(p)))
}
