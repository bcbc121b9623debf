//! The grammar of header values: tokens, lists, hosts and lengths.

use super::Refusal;

/// The members of a comma-separated list.
pub(crate) fn tokens(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|token| !token.is_empty())
}

/// Whether a comma-separated list has `token`, in any letter case.
pub(crate) fn has_token(list: &[u8], token: &str) -> bool {
    tokens(list).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

/// A table that is true for letters, digits and `others`.
const fn alphanumerics_and(others: &[u8]) -> [bool; 256] {
    let (mut table, mut index) = ([false; 256], 0);
    while index < table.len() {
        table[index] |= (index as u8).is_ascii_alphanumeric();
        if index < others.len() {
            table[others[index] as usize] = true;
        }
        index += 1;
    }
    table
}

/// Whether `text` is a token, as the name of a header must be.
pub(crate) fn is_token(text: &[u8]) -> bool {
    const IN_TOKEN: [bool; 256] = alphanumerics_and(b"!#$%&'*+-.^_`|~");
    !text.is_empty() && text.iter().all(|&byte| IN_TOKEN[usize::from(byte)])
}

/// Returns `text` if it is a name or an address in brackets, with an optional port.
pub(crate) fn parse_host(text: &[u8]) -> Result<&[u8], Refusal> {
    const IN_NAME: [bool; 256] = alphanumerics_and(b"-._~!$&'()*+,;=%");
    let in_name = |byte: &u8| IN_NAME[usize::from(*byte)];
    let port = match text {
        [b'[', rest @ ..] => {
            let len = rest.iter().take_while(|&byte| in_name(byte) || *byte == b':').count();
            rest[len..].strip_prefix(b"]")
        }
        _ => Some(&text[text.iter().take_while(|&byte| in_name(byte)).count()..]),
    };
    let valid = match port {
        Some([b':', digits @ ..]) => digits.iter().all(u8::is_ascii_digit),
        other => other.is_some_and(<[u8]>::is_empty),
    };
    valid.then_some(text).ok_or(Refusal::bad("the host is malformed"))
}

/// A length that overflows becomes `u64::MAX`, so that the limit on bodies refuses it.
pub(crate) fn parse_content_length(text: &[u8]) -> Result<u64, Refusal> {
    if text.is_empty() || !text.iter().all(u8::is_ascii_digit) {
        return Err(Refusal::bad("Content-Length is not a number"));
    }
    Ok(text
        .iter()
        .fold(0, |sum: u64, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_matches_whole_members_in_any_case() {
        assert!(has_token(b"keep-alive , ,CLOSE", "close"));
        assert!(!has_token(b"closed, not close", "close"));
    }

    #[test]
    fn a_host_is_a_name_or_an_address_with_an_optional_port() {
        for host in ["", "a.example", "a:", "a:80", "[::1]", "[::1]:80"] {
            assert_eq!(parse_host(host.as_bytes()), Ok(host.as_bytes()));
        }
        for host in ["a b", "user@a", "a:http", "::1", "[::1", "[::1]80"] {
            assert!(parse_host(host.as_bytes()).is_err(), "{host}");
        }
    }

    #[test]
    fn a_length_is_only_digits_and_never_wraps() {
        assert_eq!(parse_content_length(b"007"), Ok(7));
        assert_eq!(parse_content_length(b"18446744073709551617"), Ok(u64::MAX));
        for length in ["", "+1", "1, 1"] {
            assert!(parse_content_length(length.as_bytes()).is_err(), "{length}");
        }
    }
}
