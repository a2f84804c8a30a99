// SPDX-License-Identifier: GPL-2.0

//! Attribute files in a directory of the `kernel` crate's configfs.

/// Gives a `Subsystem<T>` or a `Group<T>` its files, and defines `item_type()`, which lists them.
///
/// The entries are those of [`files!`](crate::files), named by identifiers as `configfs_attrs!`
/// demands. The `kernel` crate gives every file the mode 0660.
///
/// ```ignore
/// support::configfs_files! {
///     Group<Queue>;
///     depth: |queue| queue.depth() => Queue::store_depth,
/// }
/// ```
#[macro_export]
macro_rules! configfs_files {
    (
        $container:ident<$type:ident>;
        $($name:ident: |$data:pat_param $(, $out:ident)?| $show:expr $(=> $store:expr)?,)*
    ) => {
        const CONFIGFS_FILES: &[$crate::attribute::File<$type>] = $crate::files! {
            $($name: |$data $(, $out)?| $show $(=> $store)?,)*
        };

        #[::kernel::macros::vtable]
        impl<const ID: u64> ::kernel::configfs::AttributeOperations<ID> for $type {
            type Data = Self;

            const HAS_STORE: bool = CONFIGFS_FILES[ID as usize].is_writable();

            fn show(data: &Self, page: &mut [u8; ::kernel::page::PAGE_SIZE]) -> Result<usize> {
                $crate::text::render(page, |out| CONFIGFS_FILES[ID as usize].show(data, out))
            }

            fn store(data: &Self, text: &[u8]) -> Result {
                CONFIGFS_FILES[ID as usize].store(data, text)
            }
        }

        fn item_type() -> &'static ::kernel::configfs::ItemType<$container<$type>, $type> {
            $crate::configfs_files!(
                @number $container<$type> [] [$($name)*]
                0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30
            )
        }
    };
    // `configfs_attrs!` wants each file's index as a literal.
    (@number $c:ident<$t:ident> [$($done:tt)*] [$name:ident $($rest:tt)*] $id:tt $($ids:tt)*) => {
        $crate::configfs_files!(@number $c<$t> [$($done)* $name: $id,] [$($rest)*] $($ids)*)
    };
    (@number $c:ident<$t:ident> $attributes:tt [] $($ids:tt)*) => {
        ::kernel::configfs_attrs! { container: $c<$t>, data: $t, attributes: $attributes }
    };
}
