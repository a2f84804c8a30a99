// SPDX-License-Identifier: GPL-2.0

//! The counts of the record's entries, which stay exact when the ring overflows.

use logic::record::Side;

const FILES: [(&str, Side); 2] = [("connects", Side::Connect), ("accepts", Side::Accept)];

/// Whether a file in sysfs holds a tally, and not one value.
pub fn is_file(name: &str) -> bool {
    FILES.iter().any(|&(file, _)| file == name)
}
