//! The parameters of the driver's three launching calls, in one form.

use std::{ffi::c_void, ptr, slice};

use super::cuda::Handle;

const COOPERATIVE: u32 = 2;
const CLUSTER_DIMENSION: u32 = 4;
const PACKED_ARGUMENTS: usize = 1;

/// `cuLaunchKernel_params`. A cooperative launch has no `extra`.
#[repr(C)]
struct Plain {
    function: Handle,
    shape: [u32; 7],
    stream: Handle,
    arguments: *const *const u8,
    extra: *const [usize; 2],
}

/// `cuLaunchKernelEx_params`
#[repr(C)]
struct Extended {
    config: *const Config,
    function: Handle,
    arguments: *const *const u8,
    extra: *const [usize; 2],
}

#[repr(C)]
struct Config {
    shape: [u32; 7],
    stream: Handle,
    attributes: *const Attribute,
    attribute_count: u32,
}

#[repr(C, align(8))]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

pub struct Launch {
    pub function: Handle,
    pub stream: Handle,
    /// Grid, block, shared bytes, cluster (zeros for none), and whether it is cooperative.
    pub geometry: [u32; 11],
    arguments: *const *const u8,
    extra: *const [usize; 2],
}

impl Launch {
    /// # Safety
    /// `parameters` are those of the named call, and outlive the result.
    pub unsafe fn of(name: &str, parameters: *const c_void) -> Option<Launch> {
        let mut geometry = [0; 11];
        unsafe {
            if name == "cuLaunchKernelEx" {
                let &Extended { config, function, arguments, extra } = &*parameters.cast();
                let config = config.as_ref()?;
                geometry[..7].copy_from_slice(&config.shape);
                let count = config.attribute_count as usize;
                for attribute in if count == 0 { &[] } else { slice::from_raw_parts(config.attributes, count) } {
                    match attribute.id {
                        CLUSTER_DIMENSION => geometry[7..10].copy_from_slice(&attribute.value[..3]),
                        COOPERATIVE => geometry[10] = attribute.value[0],
                        _ => {}
                    }
                }
                return Some(Launch { function, stream: config.stream, geometry, arguments, extra });
            }
            let call = parameters.cast::<Plain>();
            let (extra, is_cooperative) = match name {
                "cuLaunchKernel" => ((*call).extra, false),
                "cuLaunchCooperativeKernel" => (ptr::null(), true),
                _ => return None,
            };
            geometry[..7].copy_from_slice(&(*call).shape);
            geometry[10] = is_cooperative.into();
            let (function, stream, arguments) = ((*call).function, (*call).stream, (*call).arguments);
            Some(Launch { function, stream, geometry, arguments, extra })
        }
    }

    /// Where an argument lies: by its index in a list of pointers, or by its offset if all are packed together.
    pub fn argument(&self, index: usize, offset: usize) -> Option<*const u8> {
        // SAFETY: the list has a pointer for each parameter, and `extra` is pairs that end with a zero key.
        unsafe {
            if !self.arguments.is_null() {
                return Some(*self.arguments.add(index));
            }
            let pairs = (0..).map(|pair| self.extra.wrapping_add(pair));
            let mut pairs = pairs.take_while(|pair| !pair.is_null() && *pair.cast::<usize>() != 0);
            pairs.find(|&pair| (*pair)[0] == PACKED_ARGUMENTS).map(|pair| ((*pair)[1] + offset) as *const u8)
        }
    }
}
