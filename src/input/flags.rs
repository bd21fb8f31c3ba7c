//! The ptxas flags that may be taken from a stranger's file: those that only steer code generation.

/// Long and short names of flags without a value.
const SWITCHES: &[(&str, &str)] = &[
    ("compile-as-tools-patch", "astoolspatch"),
    ("compile-only", "c"),
    ("device-debug", "g"),
    ("disable-optimizer-constants", "disable-optimizer-consts"),
    ("dont-merge-basicblocks", "no-bb-merge"),
    ("extensible-whole-program", "ewp"),
    ("generate-line-info", "lineinfo"),
    ("optimize-float-atomics", "opt-fp-atomics"),
    ("override-directive-values", "override-directive-values"),
    ("preserve-relocs", "preserve-relocs"),
    ("return-at-end", "ret-end"),
    ("sp-bounds-check", "sp-bounds-check"),
    ("suppress-debug-info", "suppress-debug-info"),
    ("warn-on-double-precision-use", "warn-double-usage"),
    ("warn-on-local-memory-usage", "warn-lmem-usage"),
    ("warn-on-spills", "warn-spills"),
    ("warning-as-error", "Werror"),
];

/// Long and short names of flags whose value is a number or a keyword.
const SETTINGS: &[(&str, &str)] = &[
    ("Ofast-compile", "Ofc"),
    ("allow-expensive-optimizations", "allow-expensive-optimizations"),
    ("def-load-cache", "dlcm"),
    ("def-store-cache", "dscm"),
    ("device-function-maxrregcount", "func-maxrregcount"),
    ("device-stack-protector", "device-stack-protector"),
    ("fmad", "fmad"),
    ("force-load-cache", "flcm"),
    ("force-store-cache", "fscm"),
    ("gpu-name", "arch"),
    ("maxntid", "maxntid"),
    ("maxrregcount", "maxrregcount"),
    ("minnctapersm", "minnctapersm"),
    ("opt-level", "O"),
    ("position-independent-code", "pic"),
    ("regAllocOptLevel", "regAllocOptLevel"),
    ("register-usage-level", "regUsageLevel"),
    ("sanitize", "sanitize"),
];

/// The known flags among the words of a command line, each as one word. Everything else is dropped.
pub fn known(command: &str) -> Vec<String> {
    let mut words = command.split_whitespace().peekable();
    let mut flags = Vec::new();
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--").or(word.strip_prefix('-')) else { continue };
        let (name, value) = match flag.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None if matches!(flag.as_bytes(), [b'O', b'0'..=b'9']) => ("O", Some(&flag[1..])),
            None => (flag, None),
        };
        let is_named = |(long, short): &&(&str, &str)| name == *long || name == *short;
        if let Some((_, short)) = SWITCHES.iter().find(is_named).filter(|_| value.is_none()) {
            flags.push(format!("-{short}"));
        } else if let Some((long, short)) = SETTINGS.iter().find(is_named)
            && let Some(value) = value.or_else(|| words.next_if(|next| is_plain(next))).filter(|value| is_plain(value))
        {
            flags.push(if *short == "O" { format!("-O{value}") } else { format!("--{long}={value}") });
        }
    }
    flags
}

fn is_plain(value: &str) -> bool {
    (1..=16).contains(&value.len()) && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_,".contains(&byte))
}
