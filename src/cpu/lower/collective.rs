//! Instructions that the threads of a warp execute together.

use super::{Lowered, Lowering, supported};
use crate::{
    cpu::{
        code::{Action, Collective, Meeting, Members, Shuffle, Source, Vote},
        formula::{integer, integer::Integer},
    },
    ptx::Type,
};

impl Lowering<'_, '_> {
    pub(super) fn exchange(&mut self) -> Lowered<Action> {
        let m = &self.modifiers;
        let (kind, count, bits) = match self.name() {
            "activemask" => return Ok(Action::ActiveMask(self.target(self.operand(0)?, 32)?)),
            "shfl" => {
                let modes = [Shuffle::Up, Shuffle::Down, Shuffle::Butterfly, Shuffle::Index];
                (Meeting::Shuffle(modes[supported(m.choose(&["up", "down", "bfly", "idx"]))?]), 3, 32)
            }
            "vote" => {
                let modes = [Vote::All, Vote::Any, Vote::Uniform, Vote::Ballot];
                (Meeting::Vote(modes[supported(m.choose(&["all", "any", "uni", "ballot"]))?]), 1, self.ty()?.bits())
            }
            "match" => (Meeting::Match { all: supported(m.choose(&["any", "all"]))? == 1 }, 1, 32),
            "redux" => {
                let names = ["add", "min", "max", "and", "or", "xor"];
                let (name, int) = (names[supported(m.choose(&names))?], supported(Integer::of(self.ty()?))?);
                (Meeting::Reduce(supported(integer::formula(name, int, m))?.0), 1, 32)
            }
            _ => (Meeting::Elect, 0, 32),
        };
        let members = if self.modifiers.take("sync") {
            Members::Named(self.input_as(count + 1, Type::U32)?)
        } else {
            Members::Active
        };
        let sources = (1..=count).map(|index| self.input(index)).collect::<Lowered<_>>()?;
        let targets = self.target_pair([bits, 1])?;
        Ok(Action::Collective(Box::new(Collective { kind, members, aligned: false, sources, targets })))
    }

    pub(super) fn barrier(&mut self) -> Lowered<Action> {
        let m = &self.modifiers;
        let mut collective = Collective {
            kind: Meeting::WarpBarrier,
            members: Members::Warp,
            aligned: m.take("aligned") || self.name() == "bar",
            sources: Vec::new(),
            targets: Vec::new(),
        };
        m.take("cta");
        if m.take("warp") && m.take("sync") {
            (collective.members, collective.aligned) = (Members::Named(self.input_as(0, Type::U32)?), false);
        } else if m.take("cluster") {
            m.choose(&["release", "relaxed", "acquire"]);
            let waits = supported(m.choose(&["arrive", "wait"]))? == 1;
            collective.kind = if waits { Meeting::ClusterWait } else { Meeting::ClusterArrive };
        } else if m.take("red") {
            let reduction = [Vote::Count, Vote::All, Vote::Any][supported(m.choose(&["popc", "and", "or"]))?];
            let last = self.instruction.operands.len().max(3) - 1;
            let count = if last > 2 { self.input_as(2, Type::U32)? } else { Source::Constant(0) };
            collective.kind = Meeting::Barrier { waits: true, reduction: Some(reduction) };
            collective.sources = vec![self.input_as(1, Type::U32)?, count, self.input_as(last, Type::Pred)?];
            collective.targets = vec![self.target(self.operand(0)?, self.ty()?.bits())?];
        } else {
            collective.kind =
                Meeting::Barrier { waits: supported(m.choose(&["sync", "arrive"]))? == 0, reduction: None };
            collective.sources = vec![self.input_as(0, Type::U32)?, self.input_or(1, Type::U32, 0)?];
        }
        Ok(Action::Collective(Box::new(collective)))
    }
}
