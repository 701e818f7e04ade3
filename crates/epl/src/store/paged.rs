//! A vector of rows that packs the parts of itself that lie idle.
//!
//! Most of a long window only waits to expire. The first rows are a plain vector, so small state pays nothing. The rest
//! are in pages, which a clock hand packs once a whole turn has passed them by, and which any use opens again. Writes
//! move the hand, so its work is in proportion to theirs.

use std::cell::{Cell, OnceCell};
use std::ops::{Index, IndexMut, Range};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::packed::{self, Packed};

const PLAIN_ROWS: usize = 1 << 16;
const PAGE_ROWS: usize = 256;
/// So random writes come to each page about eight times in a turn, and next to none is packed only to be opened.
const WRITES_FOR_A_STEP: usize = 8;

/// What a [`Paged`] can hold.
pub trait Item: Default {
    fn save<S: Serializer>(items: &[Self], serializer: S) -> Result<S::Ok, S::Error>;

    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Self>, D::Error>;

    fn pack(page: &[Self], width: usize) -> postcard::Result<Vec<u8>>;

    fn unpack(bytes: &[u8], width: usize) -> postcard::Result<Vec<Self>>;
}

impl<T: Packed + Default> Item for T {
    fn save<S: Serializer>(items: &[T], serializer: S) -> Result<S::Ok, S::Error> {
        packed::serialize(items, serializer)
    }

    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
        packed::deserialize(deserializer)
    }

    fn pack(page: &[T], _: usize) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&packed::Each(page.iter()))
    }

    fn unpack(bytes: &[u8], _: usize) -> postcard::Result<Vec<T>> {
        packed::deserialize(&mut postcard::Deserializer::from_bytes(bytes))
    }
}

/// All its rows have the same width, which each call gives. Indexing is for rows of one item.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(bound = "T: Item")]
pub struct Paged<T> {
    #[serde(serialize_with = "T::save", deserialize_with = "T::load")]
    plain: Vec<T>,
    pages: Option<Box<Pages<T>>>,
}

#[derive(Debug)]
struct Pages<T> {
    all: Vec<Page<T>>,
    rows: usize,
    width: usize,
    writes: usize,
    hand: usize,
}

/// One that is neither open nor packed is blank.
#[derive(Debug, Default)]
struct Page<T> {
    open: OnceCell<Vec<T>>,
    /// `None` since the last write.
    packed: Option<Box<[u8]>>,
    is_used: Cell<bool>,
}

#[inline(always)]
fn span(row: usize, width: usize) -> Range<usize> {
    row * width..row * width + width
}

impl<T: Item> Paged<T> {
    /// For rows of one item.
    #[inline]
    pub fn len(&self) -> usize {
        self.plain.len() + self.pages.as_ref().map_or(0, |pages| pages.rows)
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<&T> {
        (row < self.len()).then(|| &self[row])
    }

    #[inline(always)]
    pub fn row(&self, row: usize, width: usize) -> &[T] {
        self.plain.get(span(row, width)).unwrap_or_else(|| self.paged(row))
    }

    /// Grows to have the row.
    #[inline(always)]
    pub fn row_mut(&mut self, row: usize, width: usize) -> &mut [T] {
        match span(row, width) {
            span if span.end <= self.plain.len() => &mut self.plain[span],
            _ => self.beyond(row, width),
        }
    }

    #[inline(never)]
    fn paged(&self, row: usize) -> &[T] {
        let (pages, row) = (self.pages.as_ref().expect("a row that exists"), row - PLAIN_ROWS);
        &pages.all[row / PAGE_ROWS].open(pages.width)[span(row % PAGE_ROWS, pages.width)]
    }

    #[inline(never)]
    fn beyond(&mut self, row: usize, width: usize) -> &mut [T] {
        let len = (row + 1).min(PLAIN_ROWS) * width;
        if self.plain.capacity() == 0 {
            // Most keys of a million hold one thing.
            self.plain.reserve_exact(len);
        }
        self.plain.resize_with(len, T::default);
        match row.checked_sub(PLAIN_ROWS) {
            None => &mut self.plain[span(row, width)],
            Some(row) => {
                self.pages.get_or_insert_with(|| Pages::new(Vec::new(), 0, width).into()).row_mut(row)
            }
        }
    }
}

impl<T: Item> Index<usize> for Paged<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, row: usize) -> &T {
        self.plain.get(row).unwrap_or_else(|| &self.paged(row)[0])
    }
}

impl<T: Item> IndexMut<usize> for Paged<T> {
    #[inline(always)]
    fn index_mut(&mut self, row: usize) -> &mut T {
        if row < self.plain.len() { &mut self.plain[row] } else { &mut self.beyond(row, 1)[0] }
    }
}

impl<T: Item> Pages<T> {
    fn new(all: Vec<Page<T>>, rows: usize, width: usize) -> Pages<T> {
        Pages { all, rows, width, writes: 0, hand: 0 }
    }

    fn row_mut(&mut self, row: usize) -> &mut [T] {
        if row >= self.rows {
            self.rows = row + 1;
            self.all.resize_with(self.rows.div_ceil(PAGE_ROWS), Page::default);
        }
        self.writes = (self.writes + 1) % WRITES_FOR_A_STEP;
        if self.writes == 0 {
            self.hand = (self.hand + 1) % self.all.len();
            self.all[self.hand].close_if_idle(self.width);
        }
        let page = &mut self.all[row / PAGE_ROWS];
        page.open(self.width);
        page.packed = None;
        &mut page.open.get_mut().expect("just opened")[span(row % PAGE_ROWS, self.width)]
    }
}

impl<T: Item> Page<T> {
    #[inline]
    fn open(&self, width: usize) -> &[T] {
        self.is_used.set(true);
        self.open.get_or_init(|| match &self.packed {
            Some(bytes) => T::unpack(bytes, width).expect("packed by this engine"),
            None => (0..PAGE_ROWS * width).map(|_| T::default()).collect(),
        })
    }

    fn pack(&self, width: usize) -> Vec<u8> {
        T::pack(self.open(width), width).expect("all state can be encoded")
    }

    fn close_if_idle(&mut self, width: usize) {
        if !self.is_used.take() && self.open.get().is_some() {
            if self.packed.is_none() {
                self.packed = Some(self.pack(width).as_slice().into());
            }
            self.open.take();
        }
    }
}

/// Every page is saved packed, so the bytes do not tell which were open, and most only need copying.
impl<T: Item> Serialize for Pages<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Saved<'a, T>(&'a Page<T>, usize);

        impl<T: Item> Serialize for Saved<'_, T> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match &self.0.packed {
                    Some(bytes) => serializer.serialize_bytes(bytes),
                    None => serializer.serialize_bytes(&self.0.pack(self.1)),
                }
            }
        }

        let all = Vec::from_iter(self.all.iter().map(|page| Saved(page, self.width)));
        (all, self.rows, self.width).serialize(serializer)
    }
}

impl<'de, T: Item> Deserialize<'de> for Pages<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Pages<T>, D::Error> {
        let (all, rows, width) = <(Vec<&[u8]>, _, _)>::deserialize(deserializer)?;
        let all = all.into_iter().map(|bytes| Page { packed: Some(bytes.into()), ..Page::default() });
        Ok(Pages::new(all.collect(), rows, width))
    }
}

#[cfg(test)]
mod tests {
    use garoa_event::{Value, encode_row};

    use super::*;

    const WIDTH: usize = 3;

    fn any_value(rng: &mut fastrand::Rng) -> Value {
        match rng.u8(..8) {
            0 => Value::Null,
            1 => Value::Long(rng.i64(..)),
            2 => Value::Double(f64::from_bits(rng.u64(..))),
            3 => Value::Double(*rng.choice(&[-0.0, 0.0, 1e300, f64::INFINITY, f64::NAN]).unwrap()),
            4 => "longer than what is held in place"[rng.usize(..30)..].into(),
            _ => Value::Double(f64::from(rng.i32(..)) / 1000.0),
        }
    }

    /// Tells -0 from 0, and finds NaN equal to itself.
    fn bits(row: &[Value]) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode_row(row, &mut bytes);
        bytes
    }

    fn open_pages(paged: &Paged<Value>) -> usize {
        paged.pages.iter().flat_map(|it| &it.all).filter(|page| page.open.get().is_some()).count()
    }

    #[test]
    fn it_holds_what_a_plain_vector_would_through_packing_and_saving() {
        let (mut rng, rows) = (fastrand::Rng::with_seed(1), PLAIN_ROWS + 100 * PAGE_ROWS);
        let (mut paged, mut model) = (Paged::default(), vec![Value::Null; rows * WIDTH]);
        paged.row_mut(rows - 1, WIDTH);
        for round in 0..60 {
            let first = rng.usize(PLAIN_ROWS - 500..rows - 600);
            for row in first..first + 600 {
                model[span(row, WIDTH)].fill_with(|| any_value(&mut rng));
                paged.row_mut(row, WIDTH).clone_from_slice(&model[span(row, WIDTH)]);
            }
            if round % 20 == 10 {
                let saved = postcard::to_stdvec(&paged).unwrap();
                paged = postcard::from_bytes(&saved).unwrap();
                assert_eq!(postcard::to_stdvec(&paged).unwrap(), saved);
            }
        }
        assert!(open_pages(&paged) < 20, "idle pages are packed");
        (0..rows).for_each(|row| assert_eq!(bits(paged.row(row, WIDTH)), bits(&model[span(row, WIDTH)])));
    }

    #[test]
    fn pages_that_are_in_use_stay_open() {
        let (mut rng, mut paged) = (fastrand::Rng::with_seed(2), Paged::default());
        (0..20_000).for_each(|_| paged[PLAIN_ROWS + rng.usize(..100 * PAGE_ROWS)] = Value::Int(1));
        assert!(open_pages(&paged) > 95);
    }
}
