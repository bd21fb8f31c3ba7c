//! The ways in which a run goes wrong, and which of them count as the same.

use std::{fmt, str::FromStr};

use regex::Regex;

use crate::{Error, Result, gpu, launch::Difference};

/// How the suspect's run goes wrong.
#[derive(Clone, Debug, PartialEq)]
pub enum Misbehaviour {
    /// With the largest relative error, or `None` if an exact value is wrong.
    WrongValues(Option<f64>),
    WrongPrint,
    Fault(String),
    Hang,
    /// A sanitizer's report, with numbers and names masked.
    Report(String),
}

/// A tool of compute-sanitizer, and optionally a pattern for its report: `memcheck`, `memcheck:Invalid __local__`.
#[derive(Clone, Debug)]
pub struct Sanitizer {
    pub tool: String,
    pub pattern: Option<Regex>,
}

impl FromStr for Sanitizer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Sanitizer> {
        let (tool, pattern) = text.split_once(':').map_or((text, None), |(tool, pattern)| (tool, Some(pattern)));
        gpu::check_tool(tool)?;
        Ok(Sanitizer {
            tool: tool.to_owned(),
            pattern: pattern.map(Regex::new).transpose().map_err(|cause| Error::Input(cause.to_string()))?,
        })
    }
}

impl Misbehaviour {
    pub(super) fn of(difference: &Difference) -> Misbehaviour {
        if difference.count > 0 {
            Misbehaviour::WrongValues(difference.largest_error)
        } else {
            Misbehaviour::WrongPrint
        }
    }

    /// An inexact value must stay wrong by the input's order, or the search would slide towards mere rounding.
    pub(super) fn is_kept_by(&self, candidate: &Misbehaviour) -> bool {
        let order = |error: &Option<f64>| error.map_or(1.0, |error| error.min(1.0));
        match (self, candidate) {
            (Misbehaviour::WrongValues(input), Misbehaviour::WrongValues(error)) => order(error) >= order(input) / 10.0,
            _ => self == candidate,
        }
    }
}

impl fmt::Display for Misbehaviour {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Misbehaviour::WrongValues(_) => f.write_str("wrong values"),
            Misbehaviour::WrongPrint => f.write_str("wrong printed text"),
            Misbehaviour::Fault(name) => write!(f, "a fault: {name}"),
            Misbehaviour::Hang => f.write_str("a kernel that hangs"),
            Misbehaviour::Report(report) => write!(f, "a sanitizer's report: {report}"),
        }
    }
}
