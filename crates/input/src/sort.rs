//! Puts more records in time order than memory holds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

const BUFFER_BYTES: usize = 64 << 10;

/// Records of equal time keep their order. Whenever its room is full, it writes them to a scratch file.
pub struct Sorter<F> {
    scratch: fn() -> io::Result<F>,
    room: usize,
    bytes: Vec<u8>,
    /// Each one's time, and where in those it starts and ends.
    held: Vec<(i64, u32, u32)>,
    /// Each is in order, and holds this many.
    runs: Vec<(F, usize)>,
}

/// Puts its next record in place of the last, and gives its time.
type Run = Box<dyn FnMut(&mut Vec<u8>) -> io::Result<Option<i64>>>;

impl<F: Read + Write + Seek + 'static> Sorter<F> {
    /// `room` is in bytes, and under 2 GiB.
    pub fn new(room: usize, scratch: fn() -> io::Result<F>) -> Self {
        Sorter { scratch, room, bytes: Vec::with_capacity(room), held: Vec::new(), runs: Vec::new() }
    }

    /// `write` appends the record.
    pub fn push(&mut self, time: i64, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let start = self.bytes.len() as u32;
        write(&mut self.bytes);
        self.held.push((time, start, self.bytes.len() as u32));
        if self.bytes.len() + size_of_val(&self.held[..]) < self.room {
            return Ok(());
        }
        self.held.sort_by_key(|(time, ..)| *time);
        let (mut file, count) = (BufWriter::with_capacity(BUFFER_BYTES, (self.scratch)()?), self.held.len());
        for (time, start, end) in self.held.drain(..) {
            file.write_all(&time.to_le_bytes())?;
            file.write_all(&(end - start).to_le_bytes())?;
            file.write_all(&self.bytes[start as usize..end as usize])?;
        }
        file.rewind()?;
        self.runs.push((file.into_inner()?, count));
        self.bytes.clear();
        Ok(())
    }

    /// Gives `each` everything, earliest first.
    pub fn drain<E: From<io::Error>>(self, mut each: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let Sorter { bytes, mut held, runs, .. } = self;
        held.sort_by_key(|(time, ..)| *time);
        let mut runs = Vec::from_iter(runs.into_iter().map(|run| (read_back(run), Vec::new())));
        let mut order = BinaryHeap::new();
        for (at, (run, head)) in runs.iter_mut().enumerate() {
            order.extend(run(head)?.map(|time| Reverse((time, at))));
        }
        for next in held.into_iter().map(Some).chain([None]) {
            let is_first = |time: i64| next.is_none_or(|(next, ..)| time <= next);
            while let Some(mut first) = order.peek_mut().filter(|it| is_first(it.0.0)) {
                let (run, head) = &mut runs[first.0.1];
                each(head)?;
                match run(head)? {
                    Some(time) => first.0.0 = time,
                    None => drop(std::collections::binary_heap::PeekMut::pop(first)),
                }
            }
            next.map_or(Ok(()), |(_, start, end)| each(&bytes[start as usize..end as usize]))?;
        }
        Ok(())
    }
}

fn read_back((file, mut count): (impl Read + 'static, usize)) -> Run {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
    Box::new(move |record| {
        let (mut time, mut length) = ([0; 8], [0; 4]);
        let Some(left) = count.checked_sub(1) else { return Ok(None) };
        count = left;
        file.read_exact(&mut time).and_then(|()| file.read_exact(&mut length))?;
        record.resize(u32::from_le_bytes(length) as usize, 0);
        file.read_exact(record).map(|()| Some(i64::from_le_bytes(time)))
    })
}
