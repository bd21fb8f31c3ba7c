//! Asynchronous copies, and the operations that wait for them.

use super::{Address, Slot, Source};

pub enum Asynchronous {
    /// `cp.async`. It reads `present` bytes, or none if `absent`, and fills the rest with zeros.
    Copy {
        to: Address,
        from: Address,
        bytes: usize,
        present: Source,
        absent: Source,
    },
    /// `cp.async.bulk`, which reports to an `mbarrier` or else joins the thread's bulk group.
    Bulk {
        to: Address,
        from: Address,
        bytes: Source,
        barrier: Option<Address>,
    },
    Tensor(TensorCopy),
    Products(Pipeline),
    Commit {
        bulk: bool,
    },
    /// Leaves at most so many groups pending.
    Wait {
        bulk: bool,
        pending: usize,
        commits: bool,
    },
    Mbarrier {
        address: Address,
        operation: Mbarrier,
        target: Option<Slot>,
    },
}

/// What must surround a `wgmma.mma_async`.
#[derive(Clone, Copy)]
pub enum Pipeline {
    Fence,
    Commit,
    Wait(usize),
}

/// `cp.async.bulk.tensor`. A load reports to an `mbarrier`, and a store has none.
pub struct TensorCopy {
    pub shared: Address,
    pub map: Source,
    pub coordinates: Vec<Source>,
    pub barrier: Option<Address>,
    /// The blocks of the cluster that a load goes to.
    pub multicast: Option<Source>,
}

#[derive(Clone, Copy)]
pub enum Mbarrier {
    Initialise(Source),
    Invalidate,
    /// Expects some bytes, and then arrives some number of times.
    Arrive {
        bytes: Source,
        count: Source,
        drops: bool,
    },
    CompleteBytes(Source),
    /// `cp.async.mbarrier.arrive`, which counts as an arrival only with `.noinc`.
    AfterCopies {
        counts: bool,
    },
    Test {
        phase: Source,
        by_parity: bool,
    },
}
