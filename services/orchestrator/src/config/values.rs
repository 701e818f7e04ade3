//! The kinds of value in a node file. Each is checked as it is read, so a refusal has its line.

use std::net::{IpAddr, SocketAddrV6};
use std::time::Duration;

use bytesize::ByteSize;
use garoa_placement::{Layer, WhenFull};
use serde::Deserialize;
use tonic::transport::Uri;

/// Declares a value that is written as a string.
macro_rules! value {
    ($name:ident($inner:ty), $expected:literal, $parse:expr) => {
        #[derive(Deserialize)]
        #[serde(try_from = "toml::Value")]
        pub struct $name(pub $inner);

        impl TryFrom<toml::Value> for $name {
            type Error = String;

            fn try_from(value: toml::Value) -> Result<Self, String> {
                let parse: fn(&str) -> Option<$inner> = $parse;
                let text =
                    value.as_str().ok_or_else(|| format!("this must be in quotes, and be {}", $expected))?;
                parse(text).map($name).ok_or_else(|| format!("{text:?} is not {}", $expected))
            }
        }
    };
}

value!(Name(String), "a name, which is a letter and then letters, digits, `_` or `-`", |text| {
    garoa_plan::is_name(text).then(|| text.to_owned())
});

value!(LayerName(Layer), r#""device", "fog" or "cloud""#, |text| text.parse().ok());

value!(Url(String), r#"a node's URL, such as "http://10.0.0.1:7401""#, |text| {
    let uri: Uri = text.parse().ok()?;
    let is_bare =
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.path_and_query().is_none_or(|it| it == "/");
    is_bare.then_some(format!("http://{}:{}", uri.host().filter(|host| !host.is_empty())?, uri.port_u16()?))
});

/// Who runs one of the node's services: the node, nobody, or `garoa service`.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Switch {
    On,
    Off,
    Alone,
}

impl TryFrom<toml::Value> for Switch {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Switch, Self::Error> {
        match (value.as_bool(), value.as_str()) {
            (Some(is_on), _) => Ok(if is_on { Switch::On } else { Switch::Off }),
            (_, Some("alone")) => Ok(Switch::Alone),
            _ => Err(r#"this must be true, false or "alone""#),
        }
    }
}

/// One URL, or a list of them.
#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Urls(pub Vec<String>);

impl TryFrom<toml::Value> for Urls {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let values = match value {
            toml::Value::Array(values) if !values.is_empty() => values,
            value => vec![value],
        };
        values.into_iter().map(|value| Ok(Url::try_from(value)?.0)).collect::<Result<_, _>>().map(Urls)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// With brackets, if it is an IPv6 address.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn is_loopback(&self) -> bool {
        let ip = self.host.trim_matches(['[', ']']).parse::<IpAddr>();
        self.host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback())
    }
}

value!(MemberAddress(Address), r#"a host and a port, such as "10.0.0.1:6222""#, |text| {
    let (host, port) = text.rsplit_once(':')?;
    let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    let port = port.parse().ok().filter(|port| *port > 0)?;
    (is_name || text.parse::<SocketAddrV6>().is_ok()).then(|| Address { host: host.to_owned(), port })
});

value!(Region(String), r#"a geohash, such as "wx4g""#, garoa_policy::region);

value!(Time(Duration), r#"a time from 10ms to 30 days, such as "5s""#, |text| {
    let allowed = Duration::from_millis(10)..=Duration::from_secs(30 * 24 * 3600);
    garoa_plan::parse_duration(text).ok().filter(|time| allowed.contains(time))
});

value!(Size(u64), r#"a size from 10KB to 100TB, such as "64MB""#, |text| {
    let allowed = ByteSize::kb(10)..=ByteSize::tb(100);
    text.parse().ok().filter(|size| allowed.contains(size)).map(|size: ByteSize| size.as_u64())
});

value!(Fullness(WhenFull), r#""refuse" or "drop_oldest""#, |text| match text {
    "refuse" => Some(WhenFull::Refuse),
    "drop_oldest" => Some(WhenFull::DropOldest),
    _ => None,
});

value!(Share(f64), r#"a share from "0%" to "100%""#, |text| {
    let percent: f64 = text.strip_suffix('%')?.trim().parse().ok()?;
    (0.0..=100.0).contains(&percent).then_some(percent / 100.0)
});
