//! The tables of a launch file, as written.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, de::Error};

use super::number::Number;
use crate::ptx::Type;

/// The newest `format` that this version reads.
pub(super) const FORMAT: u32 = 1;

/// The keys before the first table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Heading {
    pub kernel: String,
    pub grid: Shape,
    pub block: Shape,
    pub cluster: Option<Shape>,
    #[serde(default)]
    pub cooperative: bool,
    #[serde(default)]
    pub shared: u32,
    pub tolerance: Option<f64>,
}

/// One to three sizes; those left out are 1.
pub(super) struct Shape(pub [u32; 3]);

/// A type of 1 to 8 bytes.
#[derive(Clone, Copy)]
pub(super) struct Element(pub Type);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BufferTable {
    pub buffer: Element,
    pub file: Option<PathBuf>,
    pub values: Option<Vec<Number>>,
    pub count: Option<u64>,
    pub fill: Option<Fill>,
    pub seed: Option<u64>,
    pub range: Option<[Number; 2]>,
    pub start: Option<Number>,
    pub step: Option<Number>,
    pub name: Option<String>,
    pub variable: Option<String>,
    pub offset: Option<usize>,
    #[serde(default)]
    pub pointers: Vec<Field>,
    #[serde(default)]
    pub ignore: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Fill {
    Random,
    Counting,
}

/// A scalar or a pointer: an argument, a struct's member, or a pointer inside a buffer.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Field {
    #[serde(rename = "type")]
    pub ty: Option<Element>,
    pub value: Option<Number>,
    pub values: Option<Vec<Number>>,
    pub bits: Option<u64>,
    pub pointer: Option<String>,
    pub offset: Option<usize>,
    pub at: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StructTable {
    #[serde(rename = "struct")]
    pub fields: Vec<Field>,
    pub size: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TensorMapTable {
    #[serde(rename = "type")]
    pub element: Option<Element>,
    pub dimensions: Vec<u64>,
    pub strides: Option<Vec<u64>>,
    #[serde(rename = "box")]
    pub tile: Vec<u32>,
    pub element_strides: Option<Vec<u32>>,
    #[serde(default)]
    pub interleave: u32,
    #[serde(default)]
    pub swizzle: u32,
    #[serde(default)]
    pub l2_promotion: u32,
    #[serde(default)]
    pub nan_fill: bool,
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Shape, D::Error> {
        match Vec::deserialize(deserializer)?[..] {
            [x] => Ok(Shape([x, 1, 1])),
            [x, y] => Ok(Shape([x, y, 1])),
            [x, y, z] => Ok(Shape([x, y, z])),
            _ => Err(D::Error::custom("expected one to three sizes, such as [64, 1, 1]")),
        }
    }
}

impl<'de> Deserialize<'de> for Element {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Element, D::Error> {
        let name = String::deserialize(deserializer)?;
        let ty = name.parse().ok().filter(|ty: &Type| (8..=64).contains(&ty.bits()));
        let unknown = || format!("unknown type `{name}`; use u8 to u64, s8 to s64, f16, bf16, f32 or f64");
        ty.map(Element).ok_or_else(|| D::Error::custom(unknown()))
    }
}
