//! The rows of any table as columns, for code that does not know the table.

use crate::column::Field;
use crate::{Text, Timestamp, Unsigned};

/// One column of some rows.
#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    /// The column's name.
    pub name: &'static str,
    /// How the values belong to the rows.
    pub shape: Shape,
    /// The values.
    pub values: Values,
}

/// How a column's values belong to its rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shape {
    /// Each row has one value.
    Required,
    /// Each row has one value, which stands for a null where this has `false`.
    Optional(Vec<bool>),
    /// Each row has a list of this many values.
    List(Vec<usize>),
}

/// A column's values, in the types that its files have.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub enum Values {
    Bool(Vec<bool>),
    Float(Vec<f64>),
    Signed(Vec<i64>),
    Unsigned(Vec<u64>),
    /// Microseconds of Unix time.
    Timestamp(Vec<i64>),
    /// Whole numbers of up to 38 digits.
    Decimal(Vec<i128>),
    Text(Vec<Text>),
}

/// A type of value that [`Values`] can hold.
pub trait Viewed: Clone + Default {
    fn view(items: Vec<Self>) -> Values;
}

macro_rules! viewed {
    ($($type:ty => $variant:ident, $convert:expr;)*) => {$(
        impl Viewed for $type {
            fn view(items: Vec<Self>) -> Values {
                Values::$variant(items.into_iter().map($convert).collect())
            }
        }
    )*};
}

viewed! {
    bool => Bool, bool::from;
    f64 => Float, f64::from;
    i32 => Signed, i64::from;
    u32 => Signed, i64::from;
    u64 => Signed, |it| i64::try_from(it).unwrap_or(i64::MAX);
    u128 => Decimal, |it| it.min(10u128.pow(38) - 1) as i128;
    Unsigned => Unsigned, |it| it.0;
    Timestamp => Timestamp, |it| it.0;
    Text => Text, Text::from;
}

/// Returns the column that has one field of each row.
pub(crate) fn column<'a, F: Field<Item: Viewed> + 'a>(
    name: &'static str,
    fields: &mut dyn Iterator<Item = &'a F>,
) -> Column {
    let mut values = Vec::new();
    let mut lengths = Vec::new();
    for items in fields.map(F::items) {
        values.extend_from_slice(items);
        if items.is_empty() && !F::IS_LIST {
            values.push(Default::default());
        }
        lengths.push(items.len());
    }
    let shape = if F::IS_LIST {
        Shape::List(lengths)
    } else if F::IS_OPTIONAL {
        Shape::Optional(lengths.into_iter().map(|length| length > 0).collect())
    } else {
        Shape::Required
    };
    Column { name, shape, values: Viewed::view(values) }
}
