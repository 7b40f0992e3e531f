//! Numbers as header values. Most are small, and those need no allocation.

use http::HeaderValue;

const WIDTH: usize = 4;
const SMALL: usize = 10_usize.pow(WIDTH as u32);

/// `0000`, `0001` and so on to `9999`, end to end.
static DIGITS: &str = {
    static BYTES: [u8; SMALL * WIDTH] = {
        let mut bytes = [0; SMALL * WIDTH];
        let mut at = 0;
        while at < bytes.len() {
            let place = 10_usize.pow((WIDTH - 1 - at % WIDTH) as u32);
            bytes[at] = b'0' + (at / WIDTH / place % 10) as u8;
            at += 1;
        }
        bytes
    };
    match str::from_utf8(&BYTES) {
        Ok(text) => text,
        Err(_) => unreachable!(),
    }
};

#[inline(always)]
pub(super) fn number(value: u64) -> HeaderValue {
    if value >= SMALL as u64 {
        return value.into();
    }
    let (end, length) = ((value as usize + 1) * WIDTH, value.max(1).ilog10() as usize + 1);
    HeaderValue::from_static(&DIGITS[end - length..end])
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_number_reads_as_itself() {
        for value in (0..10_002).chain([u64::MAX]) {
            assert_eq!(super::number(value), value.to_string());
        }
    }
}
