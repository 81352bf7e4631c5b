//! Formats the values of rows in decimal.
//!
//! `itoa` branches on the number of digits, which is hard to predict for a ring's values. This code
//! has no such branch for values of up to eight digits.

/// Appends the decimal digits of `value` to `buffer`.
#[inline(always)]
pub fn append(buffer: &mut Vec<u8>, value: u64) {
    if value >= 100_000_000 {
        return buffer.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    }
    // Split the value into two lanes of four digits, then four lanes of two, then eight of one.
    // Each multiplication and shift divides all the lanes at once, by 100 and then by 10.
    let fours = (value / 10_000) | (value % 10_000) << 32;
    let high = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let twos = high | (fours - 100 * high) << 16;
    let high = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    let digits = high | (twos - 10 * high) << 8;
    let leading_zeroes = (digits | 1 << 56).trailing_zeros() as usize / 8;
    let end = buffer.len() + 8 - leading_zeroes;
    let text = digits | u64::from_le_bytes([b'0'; 8]);
    buffer.extend_from_slice(&(text >> (8 * leading_zeroes)).to_le_bytes());
    buffer.truncate(end);
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_prints_as_the_standard_library_does() {
        // Each lane sees every value that it can hold.
        let lanes = (0..10_000).flat_map(|lane| [lane, lane * 10_000, lane * 10_001]);
        for value in lanes.chain([100_000_000, u64::MAX]) {
            let mut buffer = b"x".to_vec();
            super::append(&mut buffer, value);
            assert_eq!(buffer, format!("x{value}").as_bytes());
        }
    }
}
