//! The forms of `forms.txt`, each as a kernel and a launch.

use std::sync::LazyLock;

use itertools::Itertools;
use ptx_reduce::{
    launch::{Argument, Buffer, Launch, Pointer, TensorMap},
    ptx::Type,
};
use regex::{Captures, Regex};

use super::values;

/// Enough for every pair of edge values, and for half as many random ones.
const SCALAR_THREADS: usize = 384;
const WARPGROUP: usize = 128;

pub struct Form(pub String);

pub fn all() -> Vec<Form> {
    let lines = include_str!("forms.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.flat_map(|line| expand(&line.replace("<-", "from"))).unique().map(Form).collect()
}

fn expand(line: &str) -> Vec<String> {
    if let Some((name, rest)) = line.split_once('=').filter(|_| line.starts_with('@')) {
        let (choices, rest) = rest.split_once(' ').unwrap();
        return choices.split('/').flat_map(|choice| expand(&rest.replace(name, choice))).collect();
    }
    let Some((before, rest)) = line.split_once('<') else { return vec![line.into()] };
    let (choices, after) = rest.split_once('>').unwrap();
    choices.split('/').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect()
}

fn kinds(list: &str) -> Vec<&str> {
    let repeated = list.split_whitespace().map(|word| word.split_once('*').unwrap_or((word, "1")));
    repeated.flat_map(|(kind, count)| vec![kind; count.parse().unwrap()]).collect()
}

/// The width of the register for a kind of value.
fn width(kind: &str) -> u32 {
    kind.trim_start_matches('~').parse().map_or(32, |ty: Type| ty.bits().max(16))
}

/// Spells out the lists and the two macros.
fn code(text: &str) -> String {
    static LIST: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([ad])([0-9]+)\.\.[ad]([0-9]+)").unwrap());
    let stores = (0..8).map(|row| format!("st.shared.v4.b32 [mine+{}], {{a{}..a{}}};", 16 * row, 4 * row, 4 * row + 3));
    let mut text = text.replace("FILL", &(stores.format(" ").to_string() + " fence.proxy.async; bar.sync 0;"));
    for (mode, [leading, stride]) in [[128u64, 256], [2048, 1024], [1024, 512], [512, 256]].into_iter().enumerate() {
        let fields = (mode as u64) << 62 | stride >> 4 << 32 | leading >> 4 << 16;
        let descriptors = format!(
            ".reg .b64 left, right; mov.u64 left, tile; bfe.u64 left, left, 4, 14; or.b64 left, left, {fields}; \
             add.u64 right, left, 512; wgmma.fence.sync.aligned;"
        );
        text = text.replace(&format!("DESCRIBE{mode}"), &descriptors);
    }
    let list = |found: &Captures| {
        (found[2].parse::<u32>().unwrap()..=found[3].parse().unwrap()).map(|n| format!("{}{n}", &found[1])).join(", ")
    };
    LIST.replace_all(&text, list).replace("; ", ";\n")
}

impl Form {
    fn parts(&self) -> (Vec<&str>, Vec<&str>, &str) {
        let (signature, body) = self.0.split_once(" : ").unwrap();
        let (results, inputs) = signature.split_once("from").unwrap();
        (kinds(results), kinds(inputs), body)
    }

    fn swizzle(&self) -> Option<u32> {
        [0, 32, 64, 128].into_iter().find(|bytes| self.0.contains(&format!("map{bytes}")))
    }

    pub fn kernel(&self) -> String {
        let (results, inputs, body) = self.parts();
        let map = self.swizzle().map_or(String::new(), |bytes| format!(", .param .align 64 .b8 map{bytes}[128]"));
        let register = |letter: char, (index, &kind): (usize, &&str)| match kind {
            "pred" => format!(".reg .pred {letter}{index};\n"),
            _ => format!(".reg .b{} {letter}{index};\n", width(kind)),
        };
        let load = |(index, &kind): (usize, &&str)| match kind {
            "pred" => format!("ld.global.u32 word, [in+{}];\nsetp.ne.u32 a{index}, word, 0;\n", 8 * index),
            _ => format!("ld.global.b{} a{index}, [in+{}];\n", width(kind), 8 * index),
        };
        let store = |(index, &kind): (usize, &&str)| match kind {
            "pred" => format!("selp.u32 word, 1, 0, d{index};\nst.global.u32 [out+{}], word;\n", 8 * index),
            _ => format!("st.global.b{} [out+{}], d{index};\n", width(kind), 8 * index),
        };
        let (registers, loads, stores): (String, String, String) = (
            inputs
                .iter()
                .enumerate()
                .map(|each| register('a', each))
                .chain(results.iter().enumerate().map(|each| register('d', each)))
                .collect(),
            inputs.iter().enumerate().map(load).collect(),
            results.iter().enumerate().map(store).collect(),
        );
        format!(
            ".version 8.7\n.target sm_90a\n.address_size 64\n.shared .align 1024 .b8 tile[16384];\n\
             .visible .entry k(.param .u64 inputs, .param .u64 results, .param .u64 scratch{map}) {{\n\
             .reg .b64 in, out, own;\n.reg .b32 thread, mine, word;\n{registers}\
             mov.u32 thread, %tid.x;\nmov.u32 word, %ctaid.x;\nmad.lo.u32 word, word, {WARPGROUP}, thread;\n\
             mov.u32 mine, tile;\nmad.lo.u32 mine, thread, 128, mine;\n\
             ld.param.u64 in, [inputs];\nmad.wide.u32 in, word, {}, in;\n\
             ld.param.u64 out, [results];\nmad.wide.u32 out, word, {}, out;\n\
             ld.param.u64 own, [scratch];\nmad.wide.u32 own, word, 16, own;\n{loads}{}\n{stores}ret;\n}}\n",
            8 * inputs.len(),
            8 * results.len(),
            code(body),
        )
    }

    /// The results are in buffer 1.
    pub fn launch(&self) -> Launch {
        let (results, inputs, _) = self.parts();
        let threads = if inputs.len() > 5 || self.0.contains('~') { WARPGROUP } else { SCALAR_THREADS };
        let words = (0..threads).flat_map(|thread| values::inputs(&inputs, thread));
        let pointer = |buffer| Pointer { buffer, offset: 0 };
        let mut launch = Launch::new("k");
        (launch.grid[0], launch.block[0]) = ((threads / WARPGROUP) as u32, WARPGROUP as u32);
        launch.arguments = (0..3).map(pointer).map(Argument::Pointer).collect();
        launch.buffers = vec![
            Buffer::new(Type::U64, words.flat_map(u64::to_le_bytes).collect()),
            Buffer::new(Type::U64, vec![0; 8 * threads * results.len()]),
            Buffer { ignored: true, ..Buffer::new(Type::U64, vec![0; 16 * threads]) },
        ];
        launch.arguments.extend(self.swizzle().map(|swizzle| {
            let row = swizzle.max(16) / 4;
            Argument::TensorMap(Box::new(TensorMap {
                pointer: pointer(0),
                element: Type::U32,
                dimensions: vec![31, 60],
                strides: vec![272],
                tile: vec![row, 512 / row],
                element_strides: vec![1, 1],
                interleave: 0,
                swizzle,
                l2_promotion: 0,
                nan_fill: false,
            }))
        }));
        launch
    }
}
