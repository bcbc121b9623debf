//! Converts between the crate's own types, which may change, and those of the stored format.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;

use super::format::{SavedAddress, SavedLimits, SavedSubscription, SavedWhenSlow, invalid};
use crate::topics::RestartTopics;
use crate::{Address, Limits, Subscription, WhenSlow};

pub fn save_path(path: &Path) -> Bytes {
    Bytes::copy_from_slice(path.as_os_str().as_bytes())
}

pub fn restore_path(saved: &[u8]) -> &Path {
    OsStr::from_bytes(saved).as_ref()
}

pub fn save_address(address: &Address) -> SavedAddress {
    match (address.as_inet(), address.as_path()) {
        (Some(inet), _) => SavedAddress::Inet(inet.to_string()),
        (_, Some(path)) => SavedAddress::Unix(save_path(path)),
        _ => SavedAddress::Unnamed,
    }
}

pub fn restore_address(saved: &SavedAddress) -> io::Result<Address> {
    Ok(match saved {
        SavedAddress::Inet(text) => Address::inet(text.parse().map_err(invalid)?),
        SavedAddress::Unix(path) => Address::unix(restore_path(path)),
        SavedAddress::Unnamed => Address::UNNAMED,
    })
}

pub fn save_limits(limits: &Limits) -> SavedLimits {
    SavedLimits {
        high_water: limits.high_water as u64,
        pause_at_high_water: limits.pause_at_high_water,
        max_output: limits.max_output as u64,
        max_input: limits.max_input as u64,
        idle_timeout: limits.idle_timeout,
        write_stall_timeout: limits.write_stall_timeout,
        linger_timeout: limits.linger_timeout,
        hold_timeout: limits.hold_timeout,
    }
}

pub fn restore_limits(saved: &SavedLimits) -> Limits {
    let size = |bytes: u64| bytes.try_into().unwrap_or(usize::MAX);
    Limits {
        high_water: size(saved.high_water),
        pause_at_high_water: saved.pause_at_high_water,
        max_output: size(saved.max_output),
        max_input: size(saved.max_input),
        idle_timeout: saved.idle_timeout,
        write_stall_timeout: saved.write_stall_timeout,
        linger_timeout: saved.linger_timeout,
        hold_timeout: saved.hold_timeout,
    }
}

pub fn save_subscription((topic, subscription): (String, Subscription)) -> SavedSubscription {
    SavedSubscription {
        topic,
        framing: subscription.framing.map(crate::Framing::saved_name),
        when_slow: match subscription.when_slow {
            WhenSlow::Disconnect => SavedWhenSlow::Drop,
            WhenSlow::Skip => SavedWhenSlow::Skip,
        },
    }
}

pub fn restore_subscription<'a>(
    saved: &'a SavedSubscription,
    topics: &RestartTopics,
) -> io::Result<(&'a str, Subscription)> {
    let framing = saved.framing.as_deref().map(|name| topics.framing(name)).transpose()?;
    let when_slow = match saved.when_slow {
        SavedWhenSlow::Drop => WhenSlow::Disconnect,
        SavedWhenSlow::Skip => WhenSlow::Skip,
    };
    let plain = Subscription::new().when_slow(when_slow);
    Ok((&saved.topic, framing.map_or(plain, |framing| plain.framing(framing))))
}
