//! The text that members of a chat send: their lines and their names.

use anstream::adapter::strip_str;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_security::GeneralSecurityProfile;
use unicode_security::general_security_profile::IdentifierType;

/// In bytes, since every line repeats the name: this bounds what one read can make a room send.
const MAX_NAME: usize = 32;
/// The zero-width non-joiner and joiner, with which Persian and Sinhala, among others, are spelt.
const JOINERS: [char; 2] = ['\u{200c}', '\u{200d}'];

/// Someone else's bytes as one line of text that cannot steer a terminal. Escape sequences go
/// whole, and tabs and line breaks between words become a space.
#[must_use]
pub fn printable(bytes: &[u8]) -> String {
    // Beyond the control characters: Unicode's line breaks, its changes of writing direction, and
    // the byte-order mark that some editors put before a file's first line.
    let steers = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
    };
    let text = String::from_utf8_lossy(bytes);
    if !text.contains(steers) {
        return text.into();
    }
    // U+009B is the short form of `ESC [`, and `strip_str` knows only the long one.
    let text = text.replace('\u{9b}', "\x1b[");
    let parts = text.split(|c| steers(c) && c.is_whitespace());
    let parts = parts.map(|part| strip_str(part).to_string().replace(steers, ""));
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Checks the name of a member or a room, in any script.
///
/// # Errors
/// With the rule, for the member to read.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_visible = |c: char| c.identifier_type() != Some(IdentifierType::Default_Ignorable);
    let may_start = |c: char| {
        (c.is_alphanumeric() || "_-.".contains(c)) && is_visible(c) && !is_combining_mark(c)
    };
    let may_follow =
        |c: char| may_start(c) || (is_combining_mark(c) && is_visible(c)) || JOINERS.contains(&c);
    if name.len() <= MAX_NAME && name.starts_with(may_start) && name.chars().all(may_follow) {
        return Ok(());
    }
    Err(format!("a name is 1 to {MAX_NAME} bytes of letters, digits, dots, dashes or underscores"))
}

/// What two names share if they differ only in letter case, in joiners, or in how their accents
/// are encoded.
#[must_use]
pub fn fold_name(name: &str) -> String {
    name.to_lowercase().replace(JOINERS, "").nfc().collect()
}

/// Where to start numbering guests. It is random, so that those who come back after a crash, or
/// who are on another server, do not get each other's names.
#[must_use]
pub fn random_guest_number() -> u64 {
    fastrand::u64(100_000..900_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_stay_apart_and_escape_sequences_go_whole() {
        for (text, shown) in [
            ("one\rtwo\r", "one two"),
            ("a\tb\r\nc\x0bd\x0ce\u{85}f\u{2028}g", "a b c d e f g"),
            ("\x1b[1;32mgrün\x1b[0m and \u{9b}31mred\x1b(B\x1b[m", "grün and red"),
            ("\x1b]8;;http://a/\x1b\\link\x1b]8;;\x1b\\ \x1b]0;title\x07b", "link b"),
            ("\u{feff}  a\0\x7f\u{202e}b\u{a0}c\x1b", "  ab\u{a0}c"),
        ] {
            assert_eq!(printable(text.as_bytes()), shown);
        }
    }

    #[test]
    fn no_mix_of_sequences_leaves_a_control_character() {
        let alphabet: Vec<_> = "\x1b\x1b[]PX\\;1m \r\x07\u{9b}\u{9c}\u{90}Üé末😜".chars().collect();
        let mut random = fastrand::Rng::with_seed(2008);
        for _ in 0..20_000 {
            let text: String = (0..12).map(|_| random.choice(&alphabet).unwrap()).collect();
            let shown = printable(text.as_bytes());
            assert!(!shown.contains(char::is_control), "{text:?}");
            assert_eq!(printable(shown.as_bytes()), shown, "{text:?}");
        }
    }

    #[test]
    fn a_name_may_be_in_any_script_but_not_invisible() {
        for name in ["लक्ष्मी", "தமிழ்", "น้ำ", "Jose\u{301}", "علی\u{200c}رضا", "ශ්\u{200d}රී", "_a.1"]
        {
            assert_eq!(check_name(name), Ok(()), "{name}");
        }
        let blank = ["", "\u{3164}", "\u{115f}", "\u{ffa0}", "\u{2800}", "\u{200d}", "\u{301}"];
        for name in blank.into_iter().chain(["a\u{3164}", "a\u{fe0f}", "a\u{200b}", "a b", "*"]) {
            assert!(check_name(name).is_err(), "{name:?}");
        }
    }
}
