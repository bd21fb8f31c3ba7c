//! Tiled tensor maps, which the bulk tensor instructions read through.

use serde::{Deserialize, Serialize};

use super::Pointer;
use crate::ptx::Type;

/// The arguments of `cuTensorMapEncodeTiled`. Every list starts with the innermost dimension.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorMap {
    pub pointer: Pointer,
    pub element: Type,
    /// In elements.
    pub dimensions: Vec<u64>,
    /// In bytes, for each dimension but the first.
    pub strides: Vec<u64>,
    /// The tile that one instruction copies, in elements.
    pub tile: Vec<u32>,
    pub element_strides: Vec<u32>,
    /// In bytes; one of [`TensorMap::INTERLEAVES`].
    pub interleave: u32,
    /// In bytes; one of [`TensorMap::SWIZZLES`].
    pub swizzle: u32,
    /// In bytes; one of [`TensorMap::L2_PROMOTIONS`].
    pub l2_promotion: u32,
    /// Whether elements outside the tensor read as NaN rather than zero.
    pub nan_fill: bool,
}

/// Each table is in the order of the driver's enumeration.
impl TensorMap {
    pub const BYTES: usize = 128;
    /// The second `f32` and `tf32` flush subnormals, which a launch file cannot ask for.
    pub const ELEMENTS: [Type; 13] = {
        use Type::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32, Tf32, Tf32]
    };
    pub const INTERLEAVES: [u32; 3] = [0, 16, 32];
    pub const SWIZZLES: [u32; 4] = [0, 32, 64, 128];
    pub const L2_PROMOTIONS: [u32; 4] = [0, 64, 128, 256];

    /// How many bytes lie between the pointer and the end of the last element.
    pub fn extent(&self) -> u64 {
        let element = self.element.bytes() as u64;
        let strides = std::iter::once(&element).chain(&self.strides);
        let spans =
            self.dimensions.iter().zip(strides).map(|(size, stride)| size.saturating_sub(1).saturating_mul(*stride));
        spans.fold(element, u64::saturating_add)
    }

    /// The driver's numbers for the element type, the interleave, the swizzle and the L2 promotion.
    pub fn driver_codes(&self) -> Option<[u32; 4]> {
        fn code<T: PartialEq>(table: &[T], value: T) -> Option<u32> {
            Some(table.iter().position(|known| *known == value)? as u32)
        }
        Some([
            code(&Self::ELEMENTS, self.element)?,
            code(&Self::INTERLEAVES, self.interleave)?,
            code(&Self::SWIZZLES, self.swizzle)?,
            code(&Self::L2_PROMOTIONS, self.l2_promotion)?,
        ])
    }

    /// The inverse of [`TensorMap::driver_codes`].
    pub(crate) fn of_driver_codes(codes: [u64; 4]) -> Option<(Type, [u32; 3])> {
        let [element, interleave, swizzle, promotion] = codes.map(|code| code as usize);
        let sizes =
            [Self::INTERLEAVES.get(interleave)?, Self::SWIZZLES.get(swizzle)?, Self::L2_PROMOTIONS.get(promotion)?];
        Some((*Self::ELEMENTS.get(element)?, sizes.map(|&bytes| bytes)))
    }

    /// The first of the driver's rules that this map breaks.
    pub(super) fn broken_rule(&self) -> Option<&'static str> {
        let rank = self.dimensions.len();
        let rules = [
            ((1..=5).contains(&rank), "it needs 1 to 5 `dimensions`"),
            (self.dimensions.iter().all(|size| (1..=1 << 32).contains(size)), "each dimension must be 1 to 2^32"),
            (self.strides.len() + 1 == rank, "`strides` needs one number for each dimension but the first"),
            (self.strides.iter().all(|stride| stride % 16 == 0), "each stride must be a multiple of 16 bytes"),
            (self.tile.len() == rank, "`box` needs one number for each dimension"),
            (self.tile.iter().all(|size| (1..=256).contains(size)), "each side of `box` must be 1 to 256"),
            (self.element_strides.len() == rank, "`element_strides` needs one number for each dimension"),
            (self.element_strides.iter().all(|step| (1..=8).contains(step)), "each element stride must be 1 to 8"),
            (self.pointer.offset.is_multiple_of(16), "its `offset` must be a multiple of 16"),
            (Self::INTERLEAVES.contains(&self.interleave), "`interleave` must be 0, 16 or 32"),
            (Self::SWIZZLES.contains(&self.swizzle), "`swizzle` must be 0, 32, 64 or 128"),
            (Self::L2_PROMOTIONS.contains(&self.l2_promotion), "`l2_promotion` must be 0, 64, 128 or 256"),
            (
                Self::ELEMENTS.contains(&self.element),
                "its `type` must be u8, u16, u32, s32, u64, s64, f16, bf16, tf32, f32 or f64",
            ),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule)
    }
}
