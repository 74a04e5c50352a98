//! Results on standard output, and progress on standard error.

use comfy_table::{CellAlignment, Table};
use std::fmt::Display;
use std::io::{self, Write};

/// Prints a result. A reader that has seen enough, as `head` has, is no error.
pub fn print(result: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{result:#}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints a line that is no result. Unlike `eprintln!`, it does not panic if nobody reads.
pub fn note(line: impl Display) {
    // One write keeps the line apart from those of the log.
    io::stderr().write_all(format!("{line}\n").as_bytes()).ok();
}

/// Lines the cells up in columns. Those from `numbers_from` on are aligned to the right.
pub fn table<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
    numbers_from: usize,
) -> String {
    let mut table = Table::new();
    table.load_preset(comfy_table::presets::NOTHING).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= numbers_from {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
