//! The smallest case so far, and which cases the caller is told of.
//!
//! With a [`Split`](crate::oracle::Split) oracle the search runs ahead on the first part alone, and a case is reported
//! only once the deferred part agrees. If it does not, the search goes back and asks both parts from then on.

use std::time::{Duration, Instant};

use super::{Engine, Memory};
use crate::{Cancel, Case, Event, Finding, Oracle, Result, Verdict};

/// About the most work that an interruption may cost, besides the tests under way.
const UNREPORTED: Duration = Duration::from_secs(1);

pub(in crate::search) struct Record<'a> {
    /// The smallest case that the whole oracle has found interesting.
    pub best: Finding,
    pub(super) smallest: Finding,
    /// The pass that made `smallest`.
    pass: Option<&'static str>,
    /// Earlier smallest cases, each well above the next in size, to go back to.
    milestones: Vec<Finding>,
    whole: &'a dyn Oracle,
    deferred: Option<&'a dyn Oracle>,
    /// The last case that the deferred part was asked about, whether it agreed, and when.
    asked: (blake3::Hash, bool, Instant),
}

impl<'a> Record<'a> {
    pub fn new(input: Finding, whole: &'a dyn Oracle, deferred: Option<&'a dyn Oracle>) -> Record<'a> {
        Record {
            asked: (input.case.key(), true, Instant::now()),
            milestones: vec![milestone(&input)],
            best: input.clone(),
            smallest: input,
            pass: None,
            whole,
            deferred,
        }
    }

    /// Whether the deferred part agrees about the smallest case.
    fn is_agreed(&mut self, cancel: &Cancel) -> Result<bool> {
        let case = &self.smallest.case;
        let Some(deferred) = self.deferred else { return Ok(true) };
        if self.asked.0 != case.key() {
            let agrees = matches!(deferred.judge(case, Some(&self.smallest), cancel)?, Verdict::Interesting(_));
            self.asked = (case.key(), agrees, Instant::now());
        }
        Ok(self.asked.1)
    }

    /// Returns to the last milestone before the smallest case that the deferred part agrees about, if there is one.
    fn retreat(&mut self, cancel: &Cancel) -> Result<bool> {
        let size = self.smallest.case.size();
        self.milestones.retain(|earlier| earlier.case.size() > size);
        self.pass = None;
        while let Some(earlier) = self.milestones.last() {
            self.smallest = earlier.clone();
            if self.is_agreed(cancel)? {
                return Ok(true);
            }
            self.milestones.pop();
        }
        self.smallest = self.best.clone();
        Ok(false)
    }
}

fn milestone(finding: &Finding) -> Finding {
    Finding { case: finding.case.without_analyses(), observation: finding.observation.clone() }
}

impl Engine<'_> {
    /// Makes the current case the smallest.
    pub(super) fn keep_current(&mut self, pass: &'static str) {
        let (record, length) = (&mut self.record, |case: &Case| case.module().statements().len());
        (record.smallest, record.pass) = (self.current.clone(), Some(pass));
        if record.milestones.last().is_none_or(|last| length(&self.current.case) * 4 <= length(&last.case) * 3) {
            record.milestones.push(milestone(&self.current));
        }
        if record.deferred.is_none() {
            self.report_if_better();
        }
    }

    /// Saves the work of a long stage. The answer does not steer the search, so timing still changes no result.
    pub(super) fn report_if_due(&mut self) -> Result<()> {
        if self.record.asked.2.elapsed() >= UNREPORTED && self.record.is_agreed(&self.cancel)? {
            self.report_if_better();
        }
        Ok(())
    }

    /// Reports the smallest case. False if the deferred part disagrees, and the search is back at an earlier one.
    pub fn confirm(&mut self, cancel: &Cancel) -> Result<bool> {
        let is_agreed = self.record.is_agreed(cancel)?;
        if !is_agreed {
            self.record.retreat(cancel)?;
            (self.oracle.oracle, self.record.deferred) = (self.record.whole, None);
            self.start_again();
        }
        self.report_if_better();
        Ok(is_agreed)
    }

    /// Gives up a best case that does not reproduce for an earlier one. False if there is none.
    pub fn go_back(&mut self, cancel: &Cancel) -> Result<bool> {
        self.record.smallest = self.record.best.clone();
        let has_earlier = self.record.retreat(cancel)?;
        if has_earlier {
            self.report();
        }
        Ok(has_earlier)
    }

    /// Has the search go on from the smallest case, with every verdict forgotten.
    pub fn start_again(&mut self) {
        (self.current, self.is_growing) = (self.record.smallest.clone(), false);
        self.memory = Memory { other_failures: std::mem::take(&mut self.memory.other_failures), ..Memory::default() };
    }

    fn report_if_better(&mut self) {
        let (smallest, best) = (&self.record.smallest.case, &self.record.best.case);
        if smallest.size() <= best.size() && smallest.key() != best.key() {
            self.report();
        }
    }

    pub fn report(&mut self) {
        self.record.best = self.record.smallest.clone();
        self.update_totals();
        let Finding { case, observation } = &self.record.best;
        self.statistics.history.push((self.statistics.seconds, case.size().instructions));
        (self.listener)(Event::Best { case, observation, pass: self.record.pass, statistics: &self.statistics });
    }
}
