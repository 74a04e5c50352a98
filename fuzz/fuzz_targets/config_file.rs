//! Any text is a configuration file, or is refused in one line that says where.
//!
//! Checking opens no device and no socket, and the `fuzzing` feature keeps it from looking up host
//! names. The command that runs it is at the top of `tcp_decoder.rs`. Give it `-max_len=16384`, an
//! empty folder for its corpus, and then `../crates/control/tests/spdk/fixtures` to start from.

#![no_main]

use ripstop_control::ConfigFile;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(error) = ConfigFile::parse("file", text.into()).and_then(|file| file.check()) {
        let message = error.to_string();
        let line = message.split(':').nth(1).and_then(|line| line.parse::<usize>().ok());
        assert!(line.is_some_and(|line| line >= 1 && line <= text.len() + 1), "{message}");
        assert!(!message.contains('\n'), "{message}");
    }
});
