//! Load generation and its statistics.
//!
//! ```
//! use ripstop_bdev::{Access, BlockSize, Device};
//! use ripstop_bench::{Load, Subject, Workload};
//! use std::time::Duration;
//!
//! let claim = Device::ram(1 << 20, BlockSize::DEFAULT)?.claim(Access::Write, "the example")?;
//! let mut load = Load::new(Workload::Verify);
//! load.duration = Duration::from_millis(50);
//!
//! let report = load.run(vec![Subject::Device(claim)], |_second| {})?;
//! assert!(report.total().errors == 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod generator;
mod job;
mod load;
mod pattern;
mod run;
mod subject;
mod tally;
mod verify;

pub use load::{Load, Workload};
pub use pattern::is_blank_or_pattern;
pub use run::{Progress, Report};
pub use subject::Subject;
pub use tally::Tally;
