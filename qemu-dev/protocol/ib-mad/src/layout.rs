// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Macros and traits that turn the specification's tables into structs. As in those tables, a field
//! has an offset and a length in bits, counted from the most significant bit of the first byte.

use std::array;
use std::io::Write;

use cnuas_wire::infiniband::{Sl, Vl};
use cnuas_wire::{Gid, Guid, Lid, Pkey, Qkey, Qpn};

/// A type that can be a field of a [`Layout`]. Bits beyond the end of `bytes` read as zero, and
/// writes to them are dropped.
pub trait Field: Sized {
    /// Reads the `len` bits at `offset`.
    fn get(bytes: &[u8], offset: usize, len: usize) -> Self;

    /// Writes the low `len` bits of this value at `offset`.
    fn put(&self, bytes: &mut [u8], offset: usize, len: usize);

    /// Reads an array whose elements are `each` bits long.
    fn get_all<const N: usize>(bytes: &[u8], offset: usize, each: usize) -> [Self; N] {
        array::from_fn(|index| Self::get(bytes, offset + index * each, each))
    }

    /// Writes an array whose elements are `each` bits long.
    fn put_all(all: &[Self], bytes: &mut [u8], offset: usize, each: usize) {
        for (index, element) in all.iter().enumerate() {
            element.put(bytes, offset + index * each, each);
        }
    }
}

/// A wire format of a fixed length. Reading ignores its reserved bits, and writing leaves them
/// unchanged.
pub trait Layout: Field {
    /// The length in bytes.
    const LEN: usize;

    /// Reads a value from the start of `bytes`.
    fn read(bytes: &[u8]) -> Self {
        Self::get(bytes, 0, 8 * Self::LEN)
    }

    /// Writes this value to the start of `bytes`.
    fn write(&self, bytes: &mut [u8]) {
        self.put(bytes, 0, 8 * Self::LEN);
    }

    /// Returns this value's bytes, cut or padded with zeros to the length `N`.
    fn padded<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.write(&mut bytes);
        bytes
    }
}

/// Loads 128 bits, from the byte in which a field starts. Returns them with the field's mask and
/// shift within them.
#[inline]
fn window(bytes: &[u8], offset: usize, len: usize) -> (u128, u128, usize) {
    let window = u128::from_be_bytes(u8::get_all(bytes, offset - offset % 8, 8));
    let shift = 128 - offset % 8 - len;
    (window, ((1 << len) - 1) << shift, shift)
}

impl Field for u64 {
    #[inline]
    fn get(bytes: &[u8], offset: usize, len: usize) -> Self {
        let (window, mask, shift) = window(bytes, offset, len);
        Self::try_from((window & mask) >> shift).unwrap_or_default()
    }

    #[inline]
    fn put(&self, bytes: &mut [u8], offset: usize, len: usize) {
        let (window, mask, shift) = window(bytes, offset, len);
        let window = (window & !mask) | ((u128::from(*self) << shift) & mask);
        u8::put_all(&window.to_be_bytes(), bytes, offset - offset % 8, 8);
    }
}

/// Most of a datagram consists of byte arrays, so these are copied whole for speed. Such an array
/// must start on a byte boundary, and use all 8 bits of each element.
impl Field for u8 {
    #[inline]
    fn get(bytes: &[u8], offset: usize, len: usize) -> Self {
        u64::get(bytes, offset, len).try_into().unwrap_or_default()
    }

    #[inline]
    fn put(&self, bytes: &mut [u8], offset: usize, len: usize) {
        u64::from(*self).put(bytes, offset, len);
    }

    #[inline]
    fn get_all<const N: usize>(bytes: &[u8], offset: usize, each: usize) -> [Self; N] {
        debug_assert_eq!((offset % 8, each), (0, 8));
        let mut all = [0; N];
        Self::put_all(bytes.get(offset / 8..).unwrap_or_default(), &mut all, 0, 8);
        all
    }

    #[inline]
    fn put_all(all: &[Self], bytes: &mut [u8], offset: usize, each: usize) {
        debug_assert_eq!((offset % 8, each), (0, 8));
        let mut room = bytes.get_mut(offset / 8..).unwrap_or_default();
        // Writing to a slice copies as much as fits, and never fails.
        let _ = room.write(all);
    }
}

/// An array's elements divide the field's length equally.
impl<T: Field, const N: usize> Field for [T; N] {
    fn get(bytes: &[u8], offset: usize, len: usize) -> Self {
        T::get_all(bytes, offset, len / N)
    }

    fn put(&self, bytes: &mut [u8], offset: usize, len: usize) {
        T::put_all(self, bytes, offset, len / N);
    }
}

/// Implements [`Field`] for a type by converting it to and from a type that already has it.
///
/// ```text
/// Type as Inner: function from Inner to Type, function from Type to Inner;
/// ```
#[macro_export]
macro_rules! field {
    ($($name:ty as $inner:ty: $wrap:expr, $unwrap:expr;)*) => {$(
        impl $crate::Field for $name {
            #[inline]
            fn get(bytes: &[u8], offset: usize, len: usize) -> Self {
                let wrap: fn($inner) -> Self = $wrap;
                wrap(<$inner as $crate::Field>::get(bytes, offset, len))
            }

            #[inline]
            fn put(&self, bytes: &mut [u8], offset: usize, len: usize) {
                let unwrap: fn(Self) -> $inner = $unwrap;
                $crate::Field::put(&unwrap(*self), bytes, offset, len);
            }
        }
    )*};
}

field! {
    bool as u64: |bit| bit != 0, u64::from;
    u16 as u64: |bits| bits.try_into().unwrap_or_default(), u64::from;
    u32 as u64: |bits| bits.try_into().unwrap_or_default(), u64::from;
    Gid as [u8; 16]: Gid, |gid| gid.0;
    Guid as u64: Guid, |guid| guid.0;
    Lid as u16: Lid, |lid| lid.0;
    Pkey as u16: Pkey, |pkey| pkey.0;
    Qkey as u32: Qkey, |qkey| qkey.0;
    Qpn as u32: Qpn::new, Qpn::get;
    Sl as u8: Sl, |sl| sl.0;
    Vl as u8: Vl, |vl| vl.0;
}

/// Declares structs that implement [`Layout`], and whose default is all zeros. With the optional `=
/// ID`, a struct also implements [`Attribute`](crate::Attribute).
///
/// ```text
/// struct Name[length in bytes] = ID { field: Type = (offset in bits, length in bits), … }
/// ```
#[macro_export]
macro_rules! layout {
    ($(
        $(#[$doc:meta])*
        $visibility:vis struct $name:ident[$bytes:expr] $(= $id:literal)? {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = ($offset:expr, $len:expr),)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility struct $name {$(
            $(#[$field_doc])*
            #[doc = concat!("\n\n", stringify!($len), " bits at ", stringify!($offset), ".")]
            pub $field: $type,
        )*}

        const _: () = {
            let mut end = 0;
            $(
                let (offset, len): (usize, usize) = ($offset, $len);
                assert!(offset >= end, "a field overlaps the one before it");
                assert!(len <= 8 * size_of::<$type>(), "a field's type is too narrow");
                end = offset + len;
            )*
            assert!(end <= 8 * $bytes, "the fields are longer than their struct");
        };

        impl $crate::Field for $name {
            fn get(bytes: &[u8], offset: usize, _: usize) -> Self {
                Self { $($field: $crate::Field::get(bytes, offset + $offset, $len),)* }
            }

            fn put(&self, bytes: &mut [u8], offset: usize, _: usize) {
                $($crate::Field::put(&self.$field, bytes, offset + $offset, $len);)*
            }
        }

        impl $crate::Layout for $name {
            const LEN: usize = $bytes;
        }

        impl Default for $name {
            fn default() -> Self {
                $crate::Layout::read(&[])
            }
        }

        $(impl $crate::Attribute for $name {
            const ID: $crate::AttributeId = $crate::AttributeId($id);
        })?
    )*};
}

/// Declares [`Field`] types with named values. They are structs with constants, and not enums,
/// because a packet may hold a value that has no name.
///
/// ```text
/// struct Name(u8) { CONSTANT = 1, … }
/// ```
#[macro_export]
macro_rules! codes {
    ($(
        $(#[$doc:meta])*
        $visibility:vis struct $name:ident($inner:ty) {
            $($(#[$code_doc:meta])* $code:ident = $value:expr,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(pub $inner);

        impl $name {$(
            $(#[$code_doc])*
            #[doc = concat!("\n\n`", stringify!($value), "`")]
            pub const $code: Self = Self($value);
        )*}

        $crate::field! { $name as $inner: $name, |code| code.0; }
    )*};
}
