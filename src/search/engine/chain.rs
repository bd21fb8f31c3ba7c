//! A candidate, with the steps that made it.

use crate::{Case, search::strategy::Step};

pub(super) struct Chain<'a> {
    pub case: Case,
    /// Each step, and how many instructions it removed.
    pub links: Vec<(&'a Step, i64)>,
}

impl<'a> Chain<'a> {
    pub fn from(base: &Case) -> Chain<'a> {
        Chain { case: base.clone(), links: Vec::new() }
    }

    pub fn push(&mut self, step: &'a Step, case: Case) {
        self.links.push((step, self.case.size().instructions as i64 - case.size().instructions as i64));
        self.case = case;
    }

    /// Takes a step only if it is one forward, and says whether it was.
    pub fn extend(&mut self, step: &'a Step, case: Case) -> bool {
        let (before, after) = (self.case.size(), case.size());
        let is_progress = after < before || step.pass.tidies() && after == before && case.key() != self.case.key();
        if is_progress {
            self.push(step, case);
        }
        is_progress
    }

    /// The pass of the last step, to which the test is put down.
    pub fn pass(&self) -> &'static str {
        self.links.last().expect("a candidate differs from its base").0.pass.name()
    }
}
