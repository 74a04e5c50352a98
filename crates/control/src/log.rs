//! How much the process logs.

use parking_lot::RwLock;
use tracing::Level;

/// SPDK's names for the levels.
pub(crate) const LEVELS: [(&str, Level); 5] = [
    ("ERROR", Level::ERROR),
    ("WARNING", Level::WARN),
    ("NOTICE", Level::INFO),
    ("INFO", Level::DEBUG),
    ("DEBUG", Level::TRACE),
];

static LEVEL: RwLock<Level> = RwLock::new(Level::INFO);

/// The finest level that `log_set_level` asks for. Whoever sets up logging filters by it.
pub fn log_level() -> Level {
    *LEVEL.read()
}

pub(crate) fn set_level(level: Level) {
    *LEVEL.write() = level;
}
