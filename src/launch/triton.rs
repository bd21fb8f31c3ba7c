//! What the files beside a kernel in Triton's cache say about its launch.

use std::{fs, path::Path};

use regex::Regex;
use serde::Deserialize;

use super::TensorMap;
use crate::ptx::Type;

/// The part of `NAME.json` that describes the launch.
#[derive(Deserialize)]
pub struct Metadata {
    pub name: String,
    pub num_warps: u32,
    pub shared: u32,
    num_ctas: Option<u32>,
    cluster_dims: Option<[u32; 3]>,
    #[serde(default)]
    pub launch_cooperative_grid: bool,
    global_scratch_size: Option<u32>,
    profile_scratch_size: Option<u32>,
    /// Left untyped, so that a new form of it does not cost the rest.
    #[serde(default)]
    tensordesc_meta: serde_json::Value,
}

/// What a kernel was compiled to expect of a tensor map.
pub struct Tiling {
    pub element: Type,
    /// From the innermost dimension.
    pub tile: Vec<u32>,
    pub swizzle: u32,
}

fn read_beside(ptx: &Path, extension: &str) -> Option<String> {
    let path = Some(ptx.with_extension(extension)).filter(|path| path.is_file())?;
    Some(fs::read_to_string(path).ok()?.trim_start_matches('\u{feff}').into())
}

impl Metadata {
    pub fn beside(ptx: &Path) -> Option<Metadata> {
        serde_json::from_str(&read_beside(ptx, "json")?).ok()
    }

    pub fn cluster(&self) -> Option<[u32; 3]> {
        self.cluster_dims.or(self.num_ctas.map(|blocks| [blocks, 1, 1])).filter(|&shape| shape != [1; 3])
    }

    /// That of the kernel's `index`th tensor map.
    pub fn tiling(&self, index: usize) -> Option<Tiling> {
        let map = &self.tensordesc_meta[index];
        // Triton records the GPU's own numbers for types, three of which differ from the driver's.
        let element = match map["elem_type"].as_u64()? {
            8 => 10,
            code @ (9 | 10) => code - 1,
            code => code,
        };
        let (element, [_, swizzle, _]) = TensorMap::of_driver_codes([element, 0, map["swizzle"].as_u64()?, 0])?;
        let mut tile = Vec::<u32>::deserialize(&map["block_size"]).ok()?;
        tile.reverse();
        Some(Tiling { element, tile, swizzle })
    }

    /// The bytes that each block needs behind the hidden pointers that end the parameters.
    pub fn scratch_sizes(&self) -> Vec<u32> {
        self.global_scratch_size.into_iter().chain(self.profile_scratch_size).collect()
    }
}

/// For each parameter in `NAME.ttir`, the type that it points to, which the PTX often hides.
pub fn pointee_types(ptx: &Path) -> Vec<Option<Type>> {
    let source = read_beside(ptx, "ttir").unwrap_or_default();
    let signature = source.lines().find(|line| line.contains("tt.func public")).unwrap_or_default();
    let parameter = Regex::new(r"%[\w.$-]+: (?:!tt\.ptr<(\w+))?").expect("the pattern is valid");
    let pointee = |found: regex::Captures| found.get(1)?.as_str().replace('i', "s").parse().ok();
    parameter.captures_iter(signature).map(pointee).collect()
}
