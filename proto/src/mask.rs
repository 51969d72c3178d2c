//! Update masks, which say which columns a change touched. As in SQL Server, a mask is one
//! big-endian integer whose lowest bit is the first captured column.

/// A mask for `columns` columns, with no bit set.
pub fn empty(columns: usize) -> Vec<u8> {
    vec![0; columns.div_ceil(8)]
}

/// A mask with the bits of all `columns` columns set.
pub fn full(columns: usize) -> Vec<u8> {
    let mut mask = vec![0xFF; columns.div_ceil(8)];
    if let Some(highest) = mask.first_mut() {
        *highest >>= columns.next_multiple_of(8) - columns;
    }
    mask
}

/// Sets the bit of the column at `column`, from 0. Does nothing if the mask has no such bit.
pub fn set(mask: &mut [u8], column: usize) {
    if let Some(byte) = mask.iter_mut().nth_back(column / 8) {
        *byte |= 1 << (column % 8);
    }
}

/// Whether the bit of the column at `column`, from 0, is set.
pub fn is_set(mask: &[u8], column: usize) -> bool {
    mask.iter().nth_back(column / 8).is_some_and(|byte| byte & (1 << (column % 8)) != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_column_is_the_lowest_bit_of_the_last_byte() {
        assert_eq!([0, 3, 8].map(full), [vec![], vec![0x07], vec![0xFF]]);
        assert_eq!(full(9), [0x01, 0xFF]);
        let mut mask = empty(17);
        set(&mut mask, 1);
        set(&mut mask, 16);
        assert_eq!(mask, [0x01, 0x00, 0x02]);
        assert_eq!((0..99).filter(|&column| is_set(&mask, column)).collect::<Vec<_>>(), [1, 16]);
    }
}
