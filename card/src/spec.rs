//! Macros that define a piece of the contract and, from the same tokens, its table in the manual.

/// One table of the hardware manual.
#[derive(Debug)]
pub struct Table {
    /// The name by which the manual's text refers to it.
    pub name: &'static str,
    /// What the first column counts.
    pub unit: Unit,
    /// Its lines, in order.
    pub rows: &'static [Row],
}

/// What the positions of a [`Table`] count.
#[derive(Clone, Copy, Debug)]
pub enum Unit {
    /// Fields of a word, from bit 0. A row's number is its width.
    Bits,
    /// Fields of a structure. A row's number is its size.
    Bytes,
    /// The codes of an enumeration. A row's number is its value.
    Value,
    /// Registers. A row's number is its offset.
    Offset,
}

/// One line of a [`Table`].
#[derive(Debug)]
pub struct Row {
    /// See [`Unit`].
    pub number: usize,
    /// The name in the Rust source.
    pub name: &'static str,
    /// The lines of its doc comment.
    pub meaning: &'static [&'static str],
}

macro_rules! table {
    ($name:expr, $unit:ident, $(($number:expr, $row:ident, $($doc:expr),*))*) => {
        $crate::spec::Table {
            name: $name,
            unit: $crate::spec::Unit::$unit,
            rows: &[$($crate::spec::Row { number: $number, name: stringify!($row), meaning: &[$($doc),*] }),*],
        }
    };
}

/// A 64-bit word of bit fields, least significant first.
macro_rules! word {
    ($(#[doc = $about:expr])* $name:ident { $($(#[doc = $doc:expr])* $field:ident: $type:ident = $bits:tt,)* }) => {
        $(#[doc = $about])*
        #[bitfield_struct::bitfield(u64)]
        #[derive(PartialEq, Eq, Hash, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        pub struct $name { $($(#[doc = $doc])* #[bits($bits)] pub $field: $type,)* }

        impl $name {
            pub(crate) const TABLE: $crate::spec::Table =
                table!(stringify!($name), Bits, $(($bits, $field, $($doc),*))*);
        }
    };
}

/// A little-endian structure with no padding.
macro_rules! layout {
    ($(#[doc = $about:expr])* $name:ident { $($(#[doc = $doc:expr])* $field:ident: $type:ty,)* }) => {
        $(#[doc = $about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        pub struct $name { $($(#[doc = $doc])* pub $field: $type,)* }

        impl $name {
            pub(crate) const TABLE: $crate::spec::Table =
                table!(stringify!($name), Bytes, $((size_of::<$type>(), $field, $($doc),*))*);
        }
    };
}

/// An enumeration that fits a bit field. Undefined values read as the variant after `else`.
macro_rules! codes {
    ($(#[doc = $about:expr])* $name:ident else $other:ident { $($(#[doc = $doc:expr])* $variant:ident = $value:literal,)* }) => {
        $(#[doc = $about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum $name { $($(#[doc = $doc])* $variant = $value,)* }

        impl $name {
            pub(crate) const TABLE: $crate::spec::Table =
                table!(stringify!($name), Value, $(($value, $variant, $($doc),*))*);

            /// The code as the card sees it.
            #[inline(always)]
            pub const fn into_bits(self) -> u8 {
                self as u8
            }

            /// Decodes a field.
            #[inline(always)]
            pub const fn from_bits(bits: u8) -> Self {
                match bits {
                    $($value => Self::$variant,)*
                    _ => Self::$other,
                }
            }
        }
    };
}

/// A block of 64-bit registers, as a module of byte offsets.
macro_rules! registers {
    ($(#[doc = $about:expr])* $block:ident { $($(#[doc = $doc:expr])* $name:ident = $offset:literal,)* }) => {
        $(#[doc = $about])*
        pub mod $block {
            $($(#[doc = $doc])* pub const $name: usize = $offset;)*

            pub(crate) const TABLE: $crate::spec::Table =
                table!(concat!(stringify!($block), " registers"), Offset, $(($offset, $name, $($doc),*))*);
        }
    };
}

/// Numbers that both sides rely on.
macro_rules! constants {
    ($title:literal; $($(#[doc = $doc:expr])* $name:ident: $type:ty = $value:expr;)*) => {
        $($(#[doc = $doc])* pub const $name: $type = $value;)*

        pub(crate) const CONSTANTS: $crate::spec::Table =
            table!($title, Value, $(($name as usize, $name, $($doc),*))*);
    };
}
