//! Special registers, and the geometry of a launch that they report.

use super::code::Special;
use crate::{launch::Launch, ptx::is_special_register};

type Triple = [u32; 3];
type Reading = fn(&Geometry, Triple) -> Triple;

/// The registers that are the same in a whole block, each with its value there.
pub const NAMES: [(&str, Reading); 11] = [
    ("%ntid", |geometry, _| geometry.block),
    ("%ctaid", |_, block| block),
    ("%nctaid", |geometry, _| geometry.grid),
    ("%clusterid", |geometry, block| zip(block, geometry.cluster, |at, size| at / size)),
    ("%nclusterid", |geometry, _| geometry.clusters()),
    ("%cluster_ctaid", |geometry, block| zip(block, geometry.cluster, |at, size| at % size)),
    ("%cluster_nctaid", |geometry, _| geometry.cluster),
    ("%cluster_ctarank", |geometry, block| [geometry.rank(block); 3]),
    ("%cluster_nctarank", |geometry, _| [volume(geometry.cluster) as u32; 3]),
    ("%is_explicit_cluster", |geometry, _| [geometry.has_clusters.into(); 3]),
    ("%dynamic_smem_size", |geometry, _| [geometry.shared; 3]),
];

/// Blocks are numbered cluster by cluster, and threads block by block from 32 on, with each block padded to whole warps.
pub struct Geometry {
    pub grid: Triple,
    pub block: Triple,
    pub cluster: Triple,
    has_clusters: bool,
    shared: u32,
}

/// A thread's coordinates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ThreadId {
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

impl std::fmt::Display for ThreadId {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let ([x, y, z], [bx, by, bz]) = (self.thread, self.block);
        write!(f, "thread ({x},{y},{z}) of block ({bx},{by},{bz})")
    }
}

fn zip(a: Triple, b: Triple, combine: impl Fn(u32, u32) -> u32) -> Triple {
    std::array::from_fn(|axis| combine(a[axis], b[axis]))
}

pub fn volume(shape: Triple) -> u64 {
    shape.into_iter().map(u64::from).fold(1, u64::saturating_mul)
}

pub fn coordinates(index: u32, [x, y, _]: Triple) -> Triple {
    [index % x, index / x % y, index / x / y]
}

impl Geometry {
    pub fn of(launch: &Launch, required_cluster: Option<Triple>) -> Geometry {
        let cluster = launch.cluster.or(required_cluster);
        let (grid, block, shared) = (launch.grid, launch.block, launch.shared);
        Geometry { grid, block, shared, cluster: cluster.unwrap_or([1; 3]), has_clusters: cluster.is_some() }
    }

    pub fn clusters(&self) -> Triple {
        zip(self.grid, self.cluster, |blocks, size| blocks / size)
    }

    /// In each block.
    pub fn warps(&self) -> u32 {
        volume(self.block).div_ceil(32) as u32
    }

    fn rank(&self, block: Triple) -> u32 {
        let ([x, y, z], [width, height, _]) = (zip(block, self.cluster, |at, size| at % size), self.cluster);
        (z * height + y) * width + x
    }

    pub fn block_at(&self, number: u32) -> Triple {
        let size = volume(self.cluster) as u32;
        let corner = zip(coordinates(number / size, self.clusters()), self.cluster, |at, size| at * size);
        zip(corner, coordinates(number % size, self.cluster), |corner, within| corner + within)
    }

    pub fn thread_at(&self, number: u32) -> ThreadId {
        let (index, padded) = (number.saturating_sub(32), 32 * self.warps());
        ThreadId { block: self.block_at(index / padded), thread: coordinates(index % padded, self.block) }
    }
}

impl Special {
    pub fn named(name: &str, selector: Option<&str>) -> Option<Special> {
        let axis = ["x", "y", "z"].iter().position(|axis| selector.unwrap_or("x") == *axis)?;
        let masks = ["", "lt", "eq", "le", "gt", "", "ge"];
        let mask = name.strip_prefix("%lanemask_").and_then(|test| masks.iter().position(|known| *known == test));
        match (name, mask, NAMES.iter().position(|(known, _)| *known == name)) {
            ("%tid", ..) => Some(Special::Thread(axis)),
            ("%laneid", ..) => Some(Special::Lane),
            (_, Some(table), _) => Some(Special::LaneMask(table as u8)),
            (_, _, Some(index)) => Some(Special::Block(index, axis)),
            // The driver keeps addresses in `%envreg`, which no value of ours can stand in for.
            _ => (is_special_register(name) && !name.starts_with("%envreg")).then_some(Special::Unspecified),
        }
    }
}
