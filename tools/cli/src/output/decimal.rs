//! Digits for rows. `itoa` branches on a value's length, which in a ring is hard to predict.

#[inline(always)]
pub fn append(buffer: &mut Vec<u8>, value: u64) {
    if value >= 100_000_000 {
        return buffer.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    }
    // Splits into two lanes of four digits, four of two, and eight of one, dividing by multiplying.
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
