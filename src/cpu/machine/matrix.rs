//! Moving matrices between memory and the registers of a warp.

use super::{
    Run,
    address::Reach,
    asynchronous::{PIECE, swizzle},
    runner::{Runner, first},
};
use crate::{
    cpu::{
        FaultKind,
        code::{Address, Collective, Element, Fragment, Matrix, Role, Slot, Source},
        memory::Manner,
        value::{Cause, Datum, Mask, Shadow, low_bits},
    },
    ptx::Space,
};

const ALL: Mask = Mask::MAX;

/// The 8x8 matrix of `ldmatrix`.
const SQUARE: Fragment =
    Fragment { role: Role::Left, rows: 8, columns: 8, element: Element::Integer { bits: 16, signed: false } };

impl Fragment {
    fn per_register(self) -> usize {
        (32 / self.element.bits() as usize).max(1)
    }

    /// How many registers each thread needs; `None` if the matrix does not divide into the usual tiles.
    pub fn registers(self) -> Option<usize> {
        let span = 4 * self.per_register();
        let [tile_rows, tile_columns] = [[8, span], [span, 8], [8, 8]][self.role as usize];
        let divides = self.rows.is_multiple_of(tile_rows) && self.columns.is_multiple_of(tile_columns);
        (divides && (self.role != Role::Sum || span <= 8)).then_some(self.rows * self.columns / (8 * span))
    }

    /// The row-major index of one of a lane's elements. They repeat if there are more registers than needed.
    fn index(self, lane: usize, element: usize) -> usize {
        let element = element % (self.rows * self.columns / 32);
        let run = if self.role == Role::Sum { 2 } else { self.per_register() };
        let (tile, along) = (element / run, lane % 4 * run + element % run);
        let (row, column) = match self.role {
            Role::Right => {
                let tiles = self.rows / (4 * run);
                (tile % tiles * 4 * run + along, tile / tiles * 8 + lane / 4)
            }
            _ => (tile % (self.rows / 8) * 8 + lane / 4, tile / (self.rows / 8) * 4 * run + along),
        };
        row * self.columns + column
    }
}

/// One of the elements that a word holds.
fn part(word: &Datum, index: usize, bits: u32) -> Datum {
    let start = index * bits as usize;
    let shadow =
        if word.shadow.is_exact() { Shadow::EXACT } else { word.shadow.slice(start / 8, bits.div_ceil(8) as usize) };
    Datum { bits: word.bits >> start & low_bits(bits), shadow }
}

fn transposed(matrix: &[Datum], columns: usize) -> Vec<Datum> {
    let rows = matrix.len() / columns;
    (0..matrix.len()).map(|index| matrix[index % rows * columns + index / rows]).collect()
}

impl Runner<'_, '_> {
    pub fn matrix(&mut self, matrix: &Matrix, collective: &Collective) -> Run<()> {
        if self.path.mask != ALL {
            let detail = "executes a matrix instruction, which needs all 32 threads of its warp";
            return Err(self.fault(FaultKind::DivergentBarrier, first(self.path.mask), detail));
        }
        let (sources, targets) = (&collective.sources, &collective.targets);
        match *matrix {
            Matrix::Multiply(ref product) => return self.multiply(product, targets),
            Matrix::Transpose => {
                let square = transposed(&self.read_fragment(SQUARE, sources)?, 8);
                self.write_fragment(SQUARE, targets, &square);
                return Ok(());
            }
            _ => self.warp.synchronise(ALL, self.machine.tick()),
        }
        match *matrix {
            Matrix::Rows { address, stores, transposes } => self.move_rows(&address, stores, transposes, collective)?,
            Matrix::Tile { address, fragment, stores, row_major } => {
                self.move_matrix(&address, fragment, stores, row_major, collective)?
            }
            _ => {}
        }
        self.warp.synchronise(ALL, self.machine.tick());
        Ok(())
    }

    /// Row by row.
    pub fn read_fragment(&mut self, fragment: Fragment, sources: &[Source]) -> Run<Vec<Datum>> {
        let (mut matrix, each) = (vec![Datum::default(); fragment.rows * fragment.columns], fragment.per_register());
        for (number, &source) in sources.iter().enumerate().rev() {
            let index = self.resolve(source, 0, ALL)?;
            for lane in 0..32 {
                let word = self.warp.registers[index].get(lane);
                (0..each).for_each(|at| {
                    matrix[fragment.index(lane, number * each + at)] = part(&word, at, fragment.element.bits())
                });
            }
        }
        self.machine.steps += sources.len() as u64;
        Ok(matrix)
    }

    pub fn write_fragment(&mut self, fragment: Fragment, targets: &[Slot], matrix: &[Datum]) {
        let (each, bits) = (fragment.per_register(), fragment.element.bits() as usize);
        for (number, &slot) in targets.iter().enumerate() {
            for lane in 0..32 {
                let mut word = Datum::default();
                for at in 0..each {
                    let element = &matrix[fragment.index(lane, number * each + at)];
                    word.bits |= element.bits << (at * bits);
                    word.shadow.place(at * bits / 8, &element.shadow);
                }
                self.warp.registers[self.path.base + slot as usize].set(lane, &word);
            }
        }
        self.machine.steps += targets.len() as u64;
    }

    fn move_rows(&mut self, address: &Address, stores: bool, transposes: bool, collective: &Collective) -> Run<()> {
        let count = collective.sources.len() + collective.targets.len();
        let rows = self.locate(address, low_bits(8 * count as u32) as Mask, Reach::aligned(16, stores))?;
        let turn = |square: Vec<Datum>| if transposes { transposed(&square, 8) } else { square };
        for number in 0..count {
            let mut square = if stores {
                turn(self.read_fragment(SQUARE, &collective.sources[number..=number])?)
            } else {
                Vec::new()
            };
            for (row, lane) in (8 * number..8 * number + 8).enumerate() {
                let stamp = self.stamp(lane, Manner::PLAIN);
                if stores {
                    self.write(lane, rows[lane], 2, stamp, &square[8 * row..][..8])?;
                } else {
                    self.check_read(lane, rows[lane], 16, stamp, true)?;
                    square.extend((0..8).map(|column| self.fetch(lane, rows[lane].plus(2 * column), 2)));
                }
            }
            if !stores {
                self.write_fragment(SQUARE, &collective.targets[number..=number], &turn(square));
            }
        }
        Ok(())
    }

    fn move_matrix(
        &mut self,
        address: &Address,
        fragment: Fragment,
        stores: bool,
        row_major: bool,
        collective: &Collective,
    ) -> Run<()> {
        let (strides, bytes) =
            (self.known(collective.sources[0], ALL, "an address")?, fragment.element.bits() as usize / 8);
        let mut matrix = if stores { self.read_fragment(fragment, &collective.sources[1..])? } else { Vec::new() };
        let base = self.base(address, ALL)?;
        let pointer = self.warp.registers[base].get(0);
        if let Some(lane) =
            (0..32).find(|&lane| (self.warp.registers[base].get(lane), strides[lane]) != (pointer, strides[0]))
        {
            return Err(self.fault(FaultKind::BadOperand, lane, "names another matrix than the rest of its warp"));
        }
        let (start, reach) = (pointer.bits.wrapping_add(address.offset as u64), Reach::aligned(bytes, stores));
        let (view, stamp) =
            (self.view(0, &Datum { bits: start, ..pointer }, address.space, reach)?, self.stamp(0, Manner::PLAIN));
        for index in 0..fragment.rows * fragment.columns {
            let (row, column) = ((index / fragment.columns) as u64, (index % fragment.columns) as u64);
            let (line, within) = if row_major { (row, column) } else { (column, row) };
            let reach = if within == 0 { Reach { alignment: PIECE, ..reach } } else { reach };
            let spot = self.spot(0, &view, start.wrapping_add((line * strides[0] + within) * bytes as u64), reach)?;
            if stores {
                self.write(0, spot, bytes, stamp, &matrix[index..=index])?;
            } else {
                self.check_read(0, spot, bytes, stamp, true)?;
                matrix.push(self.fetch(0, spot, bytes));
            }
        }
        if !stores {
            self.write_fragment(fragment, &collective.targets, &matrix);
        }
        Ok(())
    }

    /// The address, the two strides and the width of a swizzled row that a `wgmma` descriptor gives.
    fn descriptor(&mut self, source: Source) -> Run<[usize; 4]> {
        let index = self.resolve(source, 0, ALL)?;
        let register = &self.warp.registers[index];
        let Datum { bits, shadow } = register.get(0);
        if let Some(lane) = (0..32).find(|&lane| register.bits[lane] != bits) {
            return Err(self.fault(FaultKind::BadOperand, lane, "names another matrix than the rest of its warp"));
        }
        // A descriptor is always made from the bits of a shared address.
        let made_from = self.machine.origins.derive(self.statement, shadow.worst());
        if self.machine.origins.of(made_from).is_none_or(|origin| origin.cause != Cause::AddressBits) {
            self.steer(0, &shadow, "a matrix descriptor")?;
        }
        if bits >> 49 & 7 != 0 || shadow.is_known() {
            return Err(self.unsupported("a matrix descriptor with a base offset or a constant address"));
        }
        let field = |shift: u32| (bits >> shift & 0x3fff) as usize * 16;
        Ok([field(0), field(16), field(32), [16, 128, 64, 32][(bits >> 62) as usize]])
    }

    /// This warp's part of a `wgmma` operand in shared memory, with one line of `k` elements after another.
    pub fn read_described(&mut self, fragment: Fragment, descriptor: Source, is_transposed: bool) -> Run<Vec<Datum>> {
        let [start, leading, stride, width] = self.descriptor(descriptor)?;
        let warp = (self.warp.number - self.warp.block_threads.start / 32) as usize % 4;
        let (first_line, lines, depth) = match fragment.role {
            Role::Left => (16 * warp, fragment.rows, fragment.columns),
            _ => (0, fragment.columns, fragment.rows),
        };
        let bits = fragment.element.bits() as usize;
        let (each, mut matrix) = (8 * PIECE / bits, vec![Datum::default(); lines * depth]);
        let reach = Reach::aligned(PIECE, false);
        let Some(of) = self.machine.memory.object_at(Some(Space::Shared), start as u64) else {
            return Err(self.fault(FaultKind::OutOfBounds, 0, "describes a matrix that lies in no shared variable"));
        };
        let view =
            self.view(0, &Datum { bits: start as u64, shadow: Shadow::address(of) }, Some(Space::Shared), reach)?;
        let (line_step, depth_step) = if is_transposed { (each, 1) } else { (1, each) };
        for (line, k) in itertools::iproduct!((0..lines).step_by(line_step), (0..depth).step_by(depth_step)) {
            // Eight rows of a core matrix lie together. `along` is the byte within a row.
            let (row, along) =
                if is_transposed { (k, (first_line + line) * bits / 8) } else { (first_line + line, k * bits / 8) };
            let [across, down] = if is_transposed && width == PIECE { [stride, leading] } else { [leading, stride] };
            let address =
                swizzle(start + row % 8 * width + row / 8 * down + along % width + along / width * across, width);
            let spot = self.spot(0, &view, address as u64, reach)?;
            // The read is not recorded, since one thread may then free the memory for its whole warpgroup.
            self.check_read(0, spot, PIECE, self.stamp(0, Manner::PLAIN), false)?;
            let words = [0, 8].map(|offset| self.fetch(0, spot.plus(offset), 8));
            for at in 0..each {
                let index = if is_transposed { (line + at) * depth + k } else { line * depth + k + at };
                matrix[index] = part(&words[2 * at / each], at % (each / 2), bits as u32);
            }
        }
        Ok(matrix)
    }

    /// A factor in registers, with one line of `k` elements after another.
    pub fn read_factor(&mut self, fragment: Fragment, sources: &[Source]) -> Run<Vec<Datum>> {
        let matrix = self.read_fragment(fragment, sources)?;
        Ok(if fragment.role == Role::Right { transposed(&matrix, fragment.columns) } else { matrix })
    }
}
