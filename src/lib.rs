//! An automatic test-case reducer for GPU compiler bugs.
//!
//! A [`Reducer`] shrinks a [`Case`] for as long as an [`Oracle`] finds it interesting. A closure is an oracle:
//!
//! ```
//! use ptx_reduce::{Case, Reducer};
//!
//! let (module, _launch) = ptx_reduce::generate::kernel(1, 100);
//! let stores = |case: &Case| case.module().to_string().contains("st.global");
//! let outcome = Reducer::new(&stores).reduce(Case::new(module))?;
//! assert_eq!(outcome.case.size().instructions, 1);
//! # Ok::<(), ptx_reduce::Error>(())
//! ```
//!
//! So is a [`Bug`], which [`Symptoms`] make from a first check of the input. With none named, the compiler must fail as
//! it does on the input or, for a case [with a launch](Case::with_launch), go on giving wrong results on the GPU:
//!
//! ```no_run
//! use std::time::Duration;
//! use ptx_reduce::{Cancel, Case, Event, Finding, Reducer, Symptoms, report::Report, toolchain::Build};
//!
//! ptx_reduce::gpu::serve_if_worker(); // The first line of `main`, in a program that uses the GPU.
//! let (cancel, notify) = (Cancel::new(), |line: &str| eprintln!("{line}"));
//! let symptoms = Symptoms { compiler: Some(Build::parse("13.0.88 -O3", &notify, &cancel)?), ..Symptoms::default() };
//! let bug = symptoms.establish(&Case::from_file("crash.ptx")?, &notify, &cancel)?;
//! let outcome = Reducer::new(&bug)
//!     .time_limit(Duration::from_secs(60))
//!     .cancel(&cancel)
//!     .on_event(|event| if let Event::Best { case, .. } = event { eprintln!("{}", case.size().instructions) })
//!     .reduce(bug.input().case.clone())?;
//! println!("{} after {} tests", outcome.fingerprint(), outcome.statistics.tests);
//! Report::new(&bug, &Finding { case: outcome.case, observation: outcome.observation }).write("report")?;
//! # Ok::<(), ptx_reduce::Error>(())
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | reduce a campaign's findings and group them | [`batch`] |
//! | add a pass | [`Pass::new`] and [`Strategy::add`] |
//! | get a kernel's right answer, or its undefined behaviour | [`cpu::run`] |
//! | generate kernels | [`generate::kernel`] |
//!
//! The library never prints, exits, installs a signal handler or changes the working folder. Without the default `cli`
//! feature it leaves out the command line's dependencies.

pub mod batch;
mod cancel;
pub mod capture;
mod case;
pub mod cpu;
mod error;
pub mod generate;
pub mod gpu;
pub mod input;
pub mod launch;
pub mod oracle;
pub mod passes;
pub mod process;
pub mod ptx;
pub mod report;
pub mod save;
mod search;
pub mod toolchain;

pub use cancel::Cancel;
pub use case::{Case, Edit, Shape, Size, Sweep};
pub use error::{Error, Result};
pub use oracle::{Bug, Finding, Observation, Oracle, Reason, Symptoms, Verdict};
pub use passes::{Pass, Subject};
pub use search::{Event, Outcome, PassStatistics, Rate, Reducer, Statistics, StopReason, Strategy};
