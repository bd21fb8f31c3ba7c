//! Bytes with their marks. A page has marks of its own only once one of them differs from the blank mark.

use crate::cpu::value::{Datum, Mark, Shadow};

pub const PAGE: usize = 256;

#[derive(Default)]
pub struct Storage {
    pub bytes: Vec<u8>,
    blank: Mark,
    marks: Vec<Option<Box<[Mark; PAGE]>>>,
}

impl Storage {
    pub fn exact(bytes: Vec<u8>) -> Storage {
        Storage { bytes, blank: Mark::EXACT, marks: Vec::new() }
    }

    pub fn unwritten(size: usize) -> Storage {
        Storage { bytes: vec![0; size], blank: Mark::BLANK, marks: Vec::new() }
    }

    pub fn grow_to(&mut self, size: usize) {
        if size > self.bytes.len() {
            self.bytes.resize(size, 0);
        }
    }

    /// Makes some bytes blank again.
    pub fn erase(&mut self, start: usize, end: usize) {
        for (index, page) in self.marks.iter_mut().enumerate().take(end.div_ceil(PAGE)).skip(start / PAGE) {
            if let Some(page) = page {
                page[start.saturating_sub(index * PAGE)..(end - index * PAGE).min(PAGE)].fill(self.blank);
            }
        }
    }

    /// Reads 1, 2, 4 or 8 bytes at a multiple of that size.
    #[inline]
    pub fn read(&self, offset: usize, size: usize) -> Datum {
        match size {
            4 => self.read_sized::<4>(offset),
            8 => self.read_sized::<8>(offset),
            2 => self.read_sized::<2>(offset),
            _ => self.read_sized::<1>(offset),
        }
    }

    #[inline]
    fn read_sized<const SIZE: usize>(&self, offset: usize) -> Datum {
        let (mut bytes, mut shadow) = ([0; 8], Shadow::EXACT);
        bytes[..SIZE].copy_from_slice(&self.bytes[offset..offset + SIZE]);
        match self.marks.get(offset / PAGE) {
            Some(Some(page)) => shadow.0[..SIZE].copy_from_slice(&page[offset % PAGE..][..SIZE]),
            _ => shadow.0[..SIZE].fill(self.blank),
        }
        Datum { bits: u64::from_le_bytes(bytes), shadow }
    }

    #[inline]
    pub fn write(&mut self, offset: usize, size: usize, datum: &Datum) {
        match size {
            4 => self.write_sized::<4>(offset, datum),
            8 => self.write_sized::<8>(offset, datum),
            2 => self.write_sized::<2>(offset, datum),
            _ => self.write_sized::<1>(offset, datum),
        }
    }

    #[inline]
    fn write_sized<const SIZE: usize>(&mut self, offset: usize, datum: &Datum) {
        self.bytes[offset..offset + SIZE].copy_from_slice(&datum.bits.to_le_bytes()[..SIZE]);
        let marks = &datum.shadow.0[..SIZE];
        match self.marks.get_mut(offset / PAGE) {
            Some(Some(page)) => page[offset % PAGE..][..SIZE].copy_from_slice(marks),
            _ if *marks == [self.blank; SIZE] => {}
            _ => self.add_page(offset / PAGE)[offset % PAGE..][..SIZE].copy_from_slice(marks),
        }
    }

    #[cold]
    fn add_page(&mut self, index: usize) -> &mut [Mark; PAGE] {
        if index >= self.marks.len() {
            self.marks.resize_with(index + 1, || None);
        }
        self.marks[index].insert(Box::new([self.blank; PAGE]))
    }

    /// Writes up to 8 bytes at any offset.
    pub fn write_unaligned(&mut self, offset: usize, size: usize, datum: &Datum) {
        for index in 0..size {
            let byte = Datum { bits: datum.bits >> (8 * index), shadow: datum.shadow.slice(index, 1) };
            self.write_sized::<1>(offset + index, &byte);
        }
    }

    /// The marks that are not exact, in order, of storage that began exact.
    pub fn doubtful(&self) -> impl Iterator<Item = (usize, Mark)> {
        let pages = self.marks.iter().enumerate().filter_map(|(index, page)| Some((index * PAGE, page.as_ref()?)));
        pages.flat_map(|(start, page)| (start..).zip(page.iter().copied())).filter(|(_, mark)| *mark != Mark::EXACT)
    }
}
