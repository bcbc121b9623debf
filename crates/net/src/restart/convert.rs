//! Converts between the crate's own types, which may change, and those of the stored format.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;

use super::format::{SavedAddress, SavedLimits, SavedSubscription, SavedWhenSlow, invalid};
use super::parts::Settings;
use crate::topics::TopicMembership;
use crate::{Address, Framing, Limits, Subscription, WhenSlow};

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

pub fn save_subscription(
    membership: TopicMembership,
    settings: &Settings,
) -> (String, SavedSubscription) {
    let TopicMembership { set, topic, subscription } = membership;
    let when_slow = match subscription.when_slow {
        WhenSlow::Disconnect => SavedWhenSlow::Drop,
        WhenSlow::Skip => SavedWhenSlow::Skip,
    };
    (
        settings.topics.name(set),
        SavedSubscription {
            topic,
            framing: subscription.framing.map(Framing::saved_name),
            when_slow,
        },
    )
}

pub fn restore_subscription(
    (set, saved): (String, SavedSubscription),
    settings: &Settings,
) -> io::Result<TopicMembership> {
    let missing = || {
        io::Error::other(format!(
            "it has subscriptions in the topics {set:?}, and this server has no such Restart::topics"
        ))
    };
    let mut subscription = Subscription::new().when_slow(match saved.when_slow {
        SavedWhenSlow::Drop => WhenSlow::Disconnect,
        SavedWhenSlow::Skip => WhenSlow::Skip,
    });
    let set = settings.topics.find(&set).ok_or_else(missing)?;
    subscription.framing = restore_framing(saved.framing, settings)?;
    Ok(TopicMembership { set, topic: saved.topic, subscription })
}

pub fn restore_framing(
    saved: Option<String>,
    settings: &Settings,
) -> io::Result<Option<&'static Framing>> {
    let Some(name) = saved else { return Ok(None) };
    let missing =
        || io::Error::other(format!("Restart::framings was not given its framing, {name:?}"));
    Framing::named(&name, &settings.framings).ok_or_else(missing).map(Some)
}
