//! The binary form of a `DECIMAL`: groups of nine digits in four bytes, out from the point, with the
//! first bit flipped, and all bits too if it is negative.

/// Appends a number, with zeros before it up to `least` digits. This is faster than `write!`.
pub fn put_digits(text: &mut String, mut number: u32, least: usize) {
    let (mut digits, mut start) = ([b'0'; 10], 10);
    while number > 0 || 10 - start < least {
        start -= 1;
        (digits[start], number) = (b'0' + (number % 10) as u8, number / 10);
    }
    digits[start..].iter().for_each(|&digit| text.push(char::from(digit & 0x7F)));
}

/// The bytes that so many digits take.
fn bytes_of(digits: usize) -> usize {
    digits / 9 * 4 + (digits % 9).div_ceil(2)
}

pub fn size(precision: usize, scale: usize) -> Option<usize> {
    Some(bytes_of(precision.checked_sub(scale)?) + bytes_of(scale))
}

pub fn text(bytes: &[u8], precision: usize, scale: usize) -> Option<String> {
    let (whole, is_negative) = (precision.checked_sub(scale)?, *bytes.first()? < 0x80);
    let (mask, mut bytes) = (if is_negative { 0xFF } else { 0 }, bytes.iter().enumerate());
    let mut text = String::with_capacity(precision + 3);
    let nines = std::iter::repeat_n(9, whole / 9 + scale / 9);
    for digits in [whole % 9].into_iter().chain(nines).chain([scale % 9]).filter(|own| *own > 0) {
        let mut group = 0;
        for _ in 0..bytes_of(digits) {
            let (at, byte) = bytes.next()?;
            group = group << 8 | u32::from(byte ^ mask ^ if at == 0 { 0x80 } else { 0 });
        }
        (group < 10u32.pow(digits as u32)).then(|| put_digits(&mut text, group, digits))?;
    }
    let zeros = text[..whole].bytes().take_while(|digit| *digit == b'0').count();
    let has_sign = is_negative && text.contains(|digit| digit != '0');
    if scale > 0 {
        text.insert(whole, '.');
    }
    text.replace_range(..zeros, if zeros == whole { "0" } else { "" });
    if has_sign {
        text.insert(0, '-');
    }
    Some(text)
}
