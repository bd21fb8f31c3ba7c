//! Writes one function: a random nest of operations, branches, loops and calls.

use itertools::Itertools;

use super::{
    INPUT_WORDS, OUTPUT_WORDS,
    dice::Dice,
    operations::{COMMON, EXCHANGES, OPERATIONS, TRANSFERS},
};

/// The letter and the type of each kind of temporary register.
const TEMPORARIES: [(char, &str); 6] =
    [('p', "pred"), ('h', "b16"), ('t', "b32"), ('d', "b64"), ('f', "f32"), ('g', "f64")];

/// What one kernel is made of.
pub struct Mix {
    operations: Vec<&'static str>,
    /// These are in percent.
    guards: usize,
    literals: usize,
    chains: usize,
    control: usize,
}

impl Mix {
    pub fn draw(dice: &mut Dice) -> Mix {
        let kinds = dice.pick(&[6, 12, 24, 48]);
        Mix {
            operations: (0..kinds).map(|kind| dice.pick(if kind % 3 == 0 { COMMON } else { OPERATIONS })).collect(),
            guards: dice.pick(&[0, 0, 10, 25]),
            literals: dice.pick(&[15, 30, 45]),
            chains: dice.pick(&[0, 30, 60]),
            control: dice.pick(&[8, 16, 24]),
        }
    }
}

/// Where a statement stands.
#[derive(Clone, Copy, Default)]
struct Place {
    /// How many more branches and loops may nest here. This also bounds the running time.
    nesting: usize,
    /// Whether all threads of the block get here together.
    is_uniform: bool,
    in_kernel: bool,
}

pub struct Writer<'a> {
    dice: &'a mut Dice,
    mix: &'a Mix,
    /// The helpers written before this function, which are those that it may call.
    helpers: usize,
    pool: usize,
    temporaries: [usize; TEMPORARIES.len()],
    /// The pool register that was written last. Reading it often makes chains for an optimiser to work on.
    latest: usize,
    labels: usize,
    instructions: usize,
    body: String,
}

impl<'a> Writer<'a> {
    pub fn new(dice: &'a mut Dice, mix: &'a Mix, helpers: usize, pool: usize) -> Writer<'a> {
        Writer {
            dice,
            mix,
            helpers,
            pool,
            temporaries: [0; _],
            latest: 0,
            labels: 0,
            instructions: 0,
            body: String::new(),
        }
    }

    pub fn helper(mut self, size: usize) -> String {
        self.emit("ld.param.b32 %r0, [a]; ld.param.b32 %r1, [b]");
        (2..self.pool).for_each(|register| self.emit(&format!("mov.b32 %r{register}, $w")));
        self.compute(size, Place { nesting: 2, ..Place::default() });
        (1..self.pool).for_each(|register| self.emit(&format!("xor.b32 %r0, %r0, %r{register}")));
        self.emit("st.param.b32 [result], %r0");
        let header = format!(".func (.param .b32 result) helper{}(.param .b32 a, .param .b32 b)", self.helpers);
        self.finish(&header, "%frame")
    }

    pub fn kernel(mut self, size: usize) -> String {
        self.emit("mov.u32 %r0, %tid.x");
        for (pointer, parameter, words) in [("%in", "input", INPUT_WORDS), ("%out", "output", OUTPUT_WORDS)] {
            self.emit(&format!(
                "ld.param.u64 %d0, [{parameter}]; cvta.to.global.u64 %d0, %d0; mul.wide.u32 %d1, %r0, {}; \
                 add.s64 {pointer}, %d0, %d1",
                4 * words
            ));
        }
        for register in 1..self.pool {
            self.emit(&format!("<mov.b32 %r{register}, $w|ld.global.u32 %r{register}, [%in+$i]>"));
        }
        self.compute(size, Place { nesting: 3, is_uniform: true, in_kernel: true });
        (0..self.pool).for_each(|register| self.emit(&format!("st.global.u32 [%out+{}], %r{register}", 4 * register)));
        self.finish(".visible .entry k(.param .u64 input, .param .u64 output)", "%frame, %in, %out")
    }

    /// Fills the frame, and then the function but for the room that its results need.
    fn compute(&mut self, size: usize, place: Place) {
        self.emit("mov.u64 %frame, depot; st.local.v4.u32 [%frame], {$r, $r, $r, $r}");
        self.block(size.saturating_sub(self.instructions + self.pool + 1), place);
    }

    fn finish(self, header: &str, pointers: &str) -> String {
        let used = TEMPORARIES.iter().zip(self.temporaries).filter(|(_, count)| *count > 0);
        let temporaries = used.map(|((letter, ty), count)| format!("\t.reg .{ty} %{letter}<{count}>;\n")).join("");
        format!(
            "\n{header}\n{{\n\t.reg .b32 %r<{}>;\n\t.reg .b64 {pointers};\n{temporaries}\
             \t.local .align 16 .b8 depot[16];\n\n{}\tret;\n}}\n",
            self.pool, self.body
        )
    }

    fn block(&mut self, size: usize, place: Place) {
        let end = self.instructions + size;
        while self.instructions < end {
            let room = (end - self.instructions).min(8 << place.nesting);
            if place.nesting > 0 && self.dice.percent(self.mix.control) {
                let (size, inside) = (1 + self.dice.below(room), Place { nesting: place.nesting - 1, ..place });
                match self.dice.below(16) {
                    0..8 => self.branch(size, inside),
                    8 => self.switch(size, inside),
                    _ => self.repeat(size, inside),
                }
                continue;
            }
            let choices = match self.dice.below(100) {
                // A helper's calls stay outside its loops, or running times would multiply.
                0..2 if self.helpers > 0 && (place.in_kernel || place.nesting == 2) => {
                    self.call(place);
                    continue;
                }
                2..4 if place.is_uniform => {
                    let exchange = self.dice.pick(EXCHANGES);
                    self.emit(exchange);
                    continue;
                }
                4..12 if place.in_kernel => TRANSFERS,
                _ => &self.mix.operations,
            };
            let operation = self.dice.pick(choices);
            if self.dice.percent(self.mix.guards) {
                let (first, last) = operation.split_at(operation.rfind("; ").map_or(0, |at| at + 2));
                let predicate = self.condition();
                self.emit(&format!("{first}{predicate} {last}"));
            } else {
                self.emit(operation);
            }
        }
    }

    /// A guard on a new comparison.
    fn condition(&mut self) -> String {
        let predicate = self.temporary('p');
        self.emit(&format!("setp.$t.<s32|u32> {predicate}, $v, $v"));
        format!("@<|!>{predicate}")
    }

    fn branch(&mut self, size: usize, place: Place) {
        let [otherwise, end] = [self.label(), self.label()];
        let (guard, first) = (self.condition(), self.dice.below(size + 1));
        self.emit(&format!("{guard} bra {otherwise}"));
        self.block(first, Place { is_uniform: false, ..place });
        self.emit(&format!("bra {end}; {otherwise}:"));
        self.block(size - first, Place { is_uniform: false, ..place });
        self.emit(&format!("{end}:"));
    }

    fn switch(&mut self, size: usize, place: Place) {
        let [list, end, cases @ ..] = [(); 6].map(|()| self.label());
        let targets = cases.join(", ");
        self.emit(&format!("and.b32 %t0, $r, 3; {list}: .branchtargets {targets}; brx.idx %t0, {list}"));
        for case in cases {
            self.emit(&format!("{case}:"));
            self.block(size.div_ceil(4), Place { is_uniform: false, ..place });
            if self.dice.percent(75) {
                self.emit(&format!("bra {end}"));
            }
        }
        self.emit(&format!("{end}:"));
    }

    fn repeat(&mut self, size: usize, place: Place) {
        let ([start, end], counter) = ([self.label(), self.label()], self.temporary('t'));
        let [is_counted, may_break, tests_first] = [60, 15, 75].map(|chance| self.dice.percent(chance));
        let trips = if is_counted { self.dice.below(10).to_string() } else { "$r, 7".into() };
        self.emit(&format!("{} {counter}, {trips}; {start}:", if is_counted { "mov.u32" } else { "and.b32" }));
        if tests_first {
            self.emit(&format!("setp.eq.u32 %p0, {counter}, 0; @%p0 bra {end}"));
        }
        self.emit(&format!("sub.s32 {counter}, {counter}, 1"));
        self.block(size, Place { is_uniform: place.is_uniform && is_counted && !may_break, ..place });
        if may_break {
            let guard = self.condition();
            self.emit(&format!("{guard} bra {end}"));
        }
        let again = if tests_first { String::new() } else { format!("setp.gt.s32 %p0, {counter}, 0; @%p0 ") };
        self.emit(&format!("{again}bra {start}; {end}:"));
    }

    fn call(&mut self, place: Place) {
        let [first, second] = [(); 2].map(|()| format!("helper{}", self.dice.below(self.helpers)));
        let label = self.label();
        let choose = format!(
            "mov.u64 %d0, {first}; mov.u64 %d1, {second}; setp.$t.u32 %p0, $r, $v; selp.b64 %d0, %d0, %d1, %p0; {label}:"
        );
        let (lead, targets) = match self.dice.below(6) {
            0 => (format!("{choose} .calltargets {}; ", [&first, &second].iter().dedup().format(", ")), &*label),
            1 if place.in_kernel => {
                (format!("{choose} .callprototype (.param .b32 _) _ (.param .b32 _, .param .b32 _); "), &*label)
            }
            2 if place.in_kernel => {
                let index = format!("rem.u32 %t0, $r, {}; mul.wide.u32 %d0, %t0, 8", self.helpers);
                (format!("{index}; mov.u64 %d1, table; add.s64 %d1, %d1, %d0; ld.global.u64 %d0, [%d1]; "), "table")
            }
            _ => (String::new(), ""),
        };
        let callee = if targets.is_empty() { format!("{first}, (x, y)") } else { format!("%d0, (x, y), {targets}") };
        self.emit(&format!(
            "{lead}{{; .param .b32 x; .param .b32 y; .param .b32 z; st.param.b32 [x], $r; st.param.b32 [y], $r; \
             call (z), {callee}; ld.param.b32 $r, [z]; }}"
        ));
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!("L{}", self.labels)
    }

    /// A new register that keeps its name through later templates, where `#` stands for a plain `%`.
    fn temporary(&mut self, letter: char) -> String {
        let count = &mut self.temporaries[TEMPORARIES.iter().take_while(|(own, _)| *own != letter).count()];
        *count += 1;
        format!("#{letter}{}", *count - 1)
    }

    fn emit(&mut self, template: &str) {
        for statement in self.expand(template).split("; ") {
            let is_bare = matches!(statement, "{" | "}") || statement.ends_with(':');
            self.instructions += usize::from(!is_bare && !statement.starts_with(['.', 'L']));
            let destination = statement.split(',').next().and_then(|start| start.split_once(" %r")?.1.parse().ok());
            self.latest = destination.unwrap_or(self.latest);
            let indent = if statement.starts_with('L') { "" } else { "\t" };
            self.body.extend([indent, statement, if is_bare { "\n" } else { ";\n" }]);
        }
    }

    fn expand(&mut self, template: &str) -> String {
        let mut chosen = String::new();
        for (index, part) in template.split(['<', '>']).enumerate() {
            chosen += if index % 2 == 0 { part } else { self.dice.pick(&part.split('|').collect_vec()) };
        }
        let (mut text, mut letters, first) = (String::new(), chosen.chars(), self.temporaries);
        while let Some(letter) = letters.next() {
            let mut ahead = letters.clone();
            let kind = ahead.next().and_then(|next| TEMPORARIES.iter().position(|(own, _)| *own == next));
            match (letter, kind, ahead.next().and_then(|digit| digit.to_digit(10))) {
                ('%', Some(kind), Some(digit)) => {
                    let number = first[kind] + digit as usize;
                    self.temporaries[kind] = self.temporaries[kind].max(number + 1);
                    text += &format!("%{}{number}", TEMPORARIES[kind].0);
                    letters = ahead;
                }
                ('$', ..) => text += &self.operand(letters.next()),
                ('#', ..) => text.push('%'),
                _ => text.push(letter),
            }
        }
        text
    }

    fn operand(&mut self, letter: Option<char>) -> String {
        let dice = &mut self.dice;
        let number = match letter {
            Some('t') => return dice.pick(&["eq", "ne", "lt", "le", "gt", "ge"]).into(),
            Some('w') => dice.word() as usize,
            Some('v') if dice.percent(self.mix.literals) => dice.word() as usize,
            Some('v') if dice.percent(self.mix.chains) => return format!("%r{}", self.latest),
            Some('n') => dice.below(32),
            Some('c') => 1 + dice.below(16),
            Some('b') => dice.below(1 << 8),
            Some('x') => dice.below(1 << 16),
            Some('i') => 4 * dice.below(INPUT_WORDS),
            Some('o') => 4 * (self.pool + dice.below(OUTPUT_WORDS - self.pool)),
            _ => return format!("%r{}", dice.below(self.pool)),
        };
        number.to_string()
    }
}
