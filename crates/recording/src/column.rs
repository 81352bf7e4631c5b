//! How each Rust type is stored in a Parquet column.

use std::any::Any;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::writer::SerializedColumnWriter;

/// The value of a text column. Equal values in a batch share one allocation.
pub type Text = Arc<str>;

/// A moment, to the microsecond. Spark can't read a finer timestamp.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub(crate) i64);

impl Timestamp {
    /// Rounds a time down to the microsecond.
    pub fn from_unix_ns(unix_ns: u64) -> Self {
        Self((unix_ns / 1000) as i64)
    }

    /// Returns the nanoseconds since 1970.
    pub fn unix_ns(self) -> u64 {
        (self.0.max(0) as u64).saturating_mul(1000)
    }
}

/// A number that may need all 64 bits. A plain `u64` is stored as a signed number, which SQL handles
/// better, and so is limited to `i64::MAX`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Unsigned(pub u64);

/// One value in a column.
pub trait Scalar: Sized {
    type Stored: DataType;
    /// What makes repeated values cheap to convert.
    type Cache: Default;
    /// The physical type and the annotation, as Parquet's schema language writes them.
    const TYPE: [&str; 2];

    fn store(&self, cache: &mut Self::Cache) -> <Self::Stored as DataType>::T;
    fn load(stored: &<Self::Stored as DataType>::T, cache: &mut Self::Cache) -> Self;
}

macro_rules! scalar {
    ($type:ty, $stored:ty, $declared:expr, $store:expr, $load:expr) => {
        impl Scalar for $type {
            type Stored = $stored;
            type Cache = ();
            const TYPE: [&str; 2] = $declared;

            fn store(&self, _: &mut ()) -> <$stored as DataType>::T {
                $store(*self)
            }

            fn load(stored: &<$stored as DataType>::T, _: &mut ()) -> Self {
                $load(*stored)
            }
        }
    };
}

const SIGNED: [&str; 2] = ["INT64", ""];
scalar!(bool, BoolType, ["BOOLEAN", ""], |it| it, |it| it);
scalar!(f64, DoubleType, ["DOUBLE", ""], |it| it, |it| it);
scalar!(i32, Int64Type, SIGNED, i64::from, |it| it as i32);
scalar!(u32, Int64Type, SIGNED, i64::from, |it| it as u32);
scalar!(u64, Int64Type, SIGNED, |it| i64::try_from(it).unwrap_or(i64::MAX), |it: i64| it.max(0)
    as u64);
scalar!(Unsigned, Int64Type, ["INT64", "(INTEGER(64,false))"], |Unsigned(it)| it as i64, |it| {
    Unsigned(it as u64)
});
scalar!(Timestamp, Int64Type, ["INT64", "(TIMESTAMP(MICROS,true))"], |Timestamp(it)| it, Timestamp);

/// A sum of 64-bit values is a decimal, because no integer type is wide enough.
impl Scalar for u128 {
    type Stored = parquet::data_type::FixedLenByteArrayType;
    type Cache = ();
    const TYPE: [&str; 2] = ["FIXED_LEN_BYTE_ARRAY(16)", "(DECIMAL(38,0))"];

    fn store(&self, _: &mut ()) -> parquet::data_type::FixedLenByteArray {
        (*self).min(10u128.pow(38) - 1).to_be_bytes().to_vec().into()
    }

    fn load(stored: &parquet::data_type::FixedLenByteArray, _: &mut ()) -> Self {
        stored.data().try_into().map_or(0, u128::from_be_bytes)
    }
}

#[derive(Default)]
pub struct TextCache {
    stored: HashMap<Text, ByteArray>,
    loaded: HashSet<Text>,
    last_loaded: Text,
}

impl Scalar for Text {
    type Stored = ByteArrayType;
    type Cache = TextCache;
    const TYPE: [&str; 2] = ["BYTE_ARRAY", "(STRING)"];

    fn store(&self, cache: &mut TextCache) -> ByteArray {
        if let Some(known) = cache.stored.get(self) {
            return known.clone();
        }
        cache.stored.entry(self.clone()).or_insert((**self).into()).clone()
    }

    fn load(stored: &ByteArray, cache: &mut TextCache) -> Self {
        if cache.last_loaded.as_bytes() != stored.data() {
            let text = String::from_utf8_lossy(stored.data());
            cache.last_loaded = cache.loaded.get(&*text).cloned().unwrap_or_else(|| {
                let new = Text::from(text);
                cache.loaded.insert(new.clone());
                new
            });
        }
        cache.last_loaded.clone()
    }
}

/// A field of a row: a [`Scalar`], an optional one, or a list of them.
pub trait Field: Sized {
    type Item: Scalar;
    /// Whether a row may have no item.
    const IS_OPTIONAL: bool;
    const IS_LIST: bool;

    fn items(&self) -> &[Self::Item];
    fn add(&mut self, item: Self::Item);

    /// Returns the field's line in Parquet's schema language.
    fn declare(name: &str) -> String {
        let [physical, annotation] = Self::Item::TYPE;
        if Self::IS_LIST {
            let element = format!("REQUIRED {physical} element {annotation};");
            return format!(
                "REQUIRED group {name} (LIST) {{ REPEATED group list {{ {element} }} }}"
            );
        }
        let repetition = if Self::IS_OPTIONAL { "OPTIONAL" } else { "REQUIRED" };
        format!("{repetition} {physical} {name} {annotation};")
    }
}

impl<T: Scalar> Field for T {
    type Item = T;
    const IS_OPTIONAL: bool = false;
    const IS_LIST: bool = false;

    fn items(&self) -> &[T] {
        std::slice::from_ref(self)
    }

    fn add(&mut self, item: T) {
        *self = item;
    }
}

impl<T: Scalar> Field for Option<T> {
    type Item = T;
    const IS_OPTIONAL: bool = true;
    const IS_LIST: bool = false;

    fn items(&self) -> &[T] {
        self.as_slice()
    }

    fn add(&mut self, item: T) {
        *self = Some(item);
    }
}

impl<T: Scalar> Field for Vec<T> {
    type Item = T;
    const IS_OPTIONAL: bool = true;
    const IS_LIST: bool = true;

    fn items(&self) -> &[T] {
        self
    }

    fn add(&mut self, item: T) {
        self.push(item);
    }
}

/// Writes one field of each row.
pub fn write<'a, F: Field + 'a>(
    mut column: SerializedColumnWriter,
    fields: &mut dyn Iterator<Item = &'a F>,
) -> Result<()> {
    let mut cache = Default::default();
    let mut values = Vec::new();
    let mut definitions = Vec::new();
    let mut repetitions = Vec::new();
    for items in fields.map(F::items) {
        values.extend(items.iter().map(|item| item.store(&mut cache)));
        if F::IS_OPTIONAL {
            let levels = items.len().max(1);
            definitions.resize(definitions.len() + levels, i16::from(!items.is_empty()));
            repetitions.extend((0..levels).map(|place| i16::from(place > 0)));
        }
    }
    let definitions = F::IS_OPTIONAL.then_some(&definitions[..]);
    let repetitions = F::IS_LIST.then_some(&repetitions[..]);
    column.typed::<<F::Item as Scalar>::Stored>().write_batch(&values, definitions, repetitions)?;
    column.close()
}

/// Fills in one field of each row. `column` is the typed reader of that field's column.
pub fn read<'a, F: Field + 'a>(
    column: &mut dyn Any,
    fields: &mut dyn ExactSizeIterator<Item = &'a mut F>,
) -> Result<()> {
    let cut_short = || ParquetError::General("a column has too few values".into());
    let column: &mut ColumnReaderImpl<<F::Item as Scalar>::Stored> = column
        .downcast_mut()
        .ok_or_else(|| ParquetError::General("a column has the wrong type".into()))?;
    let mut values = Vec::with_capacity(fields.len());
    let mut definitions = Vec::new();
    let mut repetitions = Vec::new();
    let (rows, ..) = column.read_records(
        fields.len(),
        Some(&mut definitions),
        Some(&mut repetitions),
        &mut values,
    )?;
    if rows != fields.len() {
        return Err(cut_short());
    }
    let mut cache = Default::default();
    let mut items = values.iter().map(|stored| F::Item::load(stored, &mut cache));
    if !F::IS_OPTIONAL {
        fields.zip(items).for_each(|(field, item)| field.add(item));
        return Ok(());
    }
    let mut current = None;
    for (place, &definition) in definitions.iter().enumerate() {
        if repetitions.get(place).is_none_or(|&repetition| repetition == 0) {
            current = fields.next();
        }
        if definition > 0 {
            let (field, item) = current.as_mut().zip(items.next()).ok_or_else(cut_short)?;
            field.add(item);
        }
    }
    Ok(())
}
