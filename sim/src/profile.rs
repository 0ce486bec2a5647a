//! What a machine's parts cost, as a TOML file gives it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

use toml::{Table, Value};
use toroid_card::frame::{Route, WORD_BYTES};
use toroid_card::host::{INLINE_BYTES, MAX_PAYLOAD};
use toroid_card::{Class, Node};

use crate::error::ensure;
use crate::units::{RATE, ROOM, TIME, Units};
use crate::{Error, Nanos, Result};

/// The profiles that need no file, by name. The first is the default.
pub const BUILT_IN: [(&str, &str); 2] = [
    ("apenet+", include_str!("../profiles/apenet+.toml")),
    ("gen5", include_str!("../profiles/gen5.toml")),
];

const MAX_FILE_BYTES: u64 = 1 << 20;

/// What moves the bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fabric {
    /// Cards, and the links between them.
    #[default]
    Card,
    /// The caller's own core, through shared memory.
    Direct,
}

/// One number of a profile.
struct Key {
    name: &'static str,
    /// The fabric that uses it, unless both do.
    fabric: Option<Fabric>,
    units: Units,
    range: RangeInclusive<f64>,
    meaning: &'static str,
    get: fn(&Profile) -> f64,
    set: fn(&mut Profile, f64),
}

macro_rules! profile {
    ($(#[doc = $meaning:literal] $field:ident: $type:ty = $name:literal, $fabric:expr, $units:ident, $range:expr;)*) => {
        /// A machine's figures. Rates are in bytes a nanosecond, which is GB/s, and buffers in full
        /// packets. It is read from TOML by [`FromStr`], and written by [`Display`](fmt::Display).
        #[derive(Clone, Debug, PartialEq)]
        pub struct Profile {
            /// What reports call it.
            pub name: String,
            /// What moves the bytes.
            pub fabric: Fabric,
            $(#[doc = $meaning] pub $field: $type,)*
            /// Where each number comes from, such as `published`, by its key, such as `link.rate`.
            pub basis: BTreeMap<&'static str, String>,
        }

        const KEYS: &[Key] = &[$(Key {
            name: $name,
            fabric: $fabric,
            units: $units,
            range: $range,
            meaning: $meaning,
            get: |profile| profile.$field as f64,
            set: |profile, value| profile.$field = Figure::nearest(value),
        }),*];

        impl Profile {
            fn blank() -> Profile {
                let (name, fabric, basis) = Default::default();
                Profile { name, fabric, basis, $($field: Default::default()),* }
            }
        }
    };
}

trait Figure {
    fn nearest(value: f64) -> Self;
}

impl Figure for f64 {
    fn nearest(value: f64) -> f64 {
        value
    }
}

impl Figure for Nanos {
    fn nearest(value: f64) -> Nanos {
        value.round() as Nanos
    }
}

const CARD: Option<Fabric> = Some(Fabric::Card);
const DIRECT: Option<Fabric> = Some(Fabric::Direct);

profile! {
    /// Of whole frames, each way.
    link_rate: f64 = "link.rate", CARD, RATE, 0.001..=1000.;
    /// From one switch into the next, for a packet's head or a credit.
    link_latency: Nanos = "link.latency", CARD, TIME, 1.0..=1e9;
    /// In each lane of each input of a switch.
    link_buffer: f64 = "link.buffer", CARD, ROOM, 1.0..=120.;
    /// Of payload, each way.
    pcie_rate: f64 = "pcie.rate", CARD, RATE, 0.001..=10_000.;
    /// To fetch a descriptor or start on a payload. An event takes half.
    pcie_round_trip: Nanos = "pcie.round_trip", CARD, TIME, 0.0..=1e9;
    /// To check and translate a descriptor.
    card_send: Nanos = "card.send", CARD, TIME, 0.0..=1e9;
    /// To check and translate what arrives.
    card_receive: Nanos = "card.receive", CARD, TIME, 0.0..=1e9;
    /// For the collective block to take a value.
    card_combine: Nanos = "card.combine", CARD, TIME, 0.0..=1e9;
    /// For packets that have arrived and wait for PCIe.
    card_receive_buffer: f64 = "card.receive_buffer", CARD, ROOM, 1.0..=1e4;
    /// From the end of a copy until its target can see it.
    direct_latency: Nanos = "direct.latency", DIRECT, TIME, 0.0..=1e9;
    /// Of the copy that the caller makes.
    direct_rate: f64 = "direct.rate", DIRECT, RATE, 0.001..=10_000.;
    /// To write a descriptor and ring the doorbell.
    host_post: Nanos = "host.post", None, TIME, 0.0..=1e9;
    /// To take an event.
    host_poll: Nanos = "host.poll", None, TIME, 0.0..=1e9;
    /// Of the arithmetic in a long reduction.
    host_reduce_rate: f64 = "host.reduce_rate", None, RATE, 0.001..=10_000.;
}

impl Default for Profile {
    fn default() -> Profile {
        Profile::built_in(BUILT_IN[0].0).expect("the first built-in profile is built in")
    }
}

impl Profile {
    /// The built-in profile of that name, or else the one in that file.
    pub fn find(name: &str) -> Result<Profile> {
        let path = Path::new(name);
        if let Some(profile) = Profile::built_in(name) {
            return Ok(profile);
        }
        ensure!(path.exists(), "`{name}` is neither a file nor a built-in profile: {}", names());
        let read = || std::io::read_to_string(File::open(path)?.take(MAX_FILE_BYTES + 1));
        let text = read().map_err(|cause| Error(format!("cannot read `{name}`: {cause}")))?;
        ensure!(text.len() as u64 <= MAX_FILE_BYTES, "`{name}` is too long for a profile");
        let profile = text.parse();
        profile.map_err(|cause| Error(format!("profile `{name}`: {cause}")))
    }

    fn built_in(name: &str) -> Option<Profile> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        let profile = entries(text).and_then(|entries| Profile::blank().with(entries));
        Some(profile.expect("built-in profiles are well formed"))
    }

    fn with(mut self, entries: BTreeMap<String, Value>) -> Result<Profile> {
        for (name, value) in &entries {
            self.set(name, value).map_err(|cause| Error(format!("`{name}`: {cause}")))?;
        }
        for key in KEYS {
            let is_used = key.fabric.is_none_or(|fabric| fabric == self.fabric);
            let (name, fabric) = (key.name, self.fabric);
            ensure!(is_used || !entries.contains_key(name), "a {fabric} fabric has no `{name}`");
            ensure!(!is_used || self.basis.contains_key(name), "a {fabric} fabric needs `{name}`");
        }
        Ok(self)
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<()> {
        match name {
            "name" if text(value).trim().is_empty() => {
                return Err(Error("it is empty: give one, or leave the key out".into()));
            }
            "name" => self.name = text(value),
            "fabric" => self.fabric = text(value).parse()?,
            _ => {
                let key = KEYS.iter().find(|key| key.name == name).ok_or_else(|| unknown(name))?;
                let fields = value.as_table().into_iter().flat_map(Table::keys);
                for field in fields {
                    ensure!(
                        field == "value" || field == "basis",
                        "`{field}` is not value or basis"
                    );
                }
                let number = key.units.parse(&text(value.get("value").unwrap_or(value)))?;
                key.check(number)?;
                (key.set)(self, number);
                self.basis.insert(key.name, value.get("basis").map_or("given".into(), text));
            }
        }
        Ok(())
    }

    fn keys(&self) -> impl Iterator<Item = &'static Key> {
        KEYS.iter().filter(|key| key.fabric.is_none_or(|fabric| fabric == self.fabric))
    }

    /// Refuses a number that is out of its range.
    pub fn check(&self) -> Result<()> {
        self.keys().try_for_each(|key| {
            key.check((key.get)(self)).map_err(|cause| Error(format!("`{}`: {cause}", key.name)))
        })
    }

    /// Each number in use: its key, its value with a unit, and its basis.
    pub fn settings(&self) -> impl Iterator<Item = [String; 3]> {
        self.keys().map(|key| {
            let basis = self.basis.get(key.name).map_or("given", String::as_str);
            [key.name.into(), key.units.write((key.get)(self)), basis.into()]
        })
    }

    /// What to say of every figure that comes from it.
    pub fn origin(&self) -> String {
        let has = |wanted: &str| self.settings().any(|[_, _, basis]| basis == wanted);
        let is_hypothetical = has("hypothetical") && !has("published");
        let kind = if is_hypothetical { "hypothetical profile" } else { "profile" };
        format!("predicted for the {kind} {}", self.name)
    }

    /// How long a packet with so much payload takes on a link.
    pub fn frame_time(&self, payload: usize) -> Nanos {
        time_at((usize::from(frame_words(payload)) * WORD_BYTES) as u64, self.link_rate)
    }

    /// How long it takes on PCIe, which moves whole words.
    pub fn pcie_time(&self, payload: usize) -> Nanos {
        time_at(payload.next_multiple_of(WORD_BYTES) as u64, self.pcie_rate)
    }

    /// The closed form for a put of one packet across an idle torus, from the call that posts it to
    /// the return of the wait for it.
    pub fn zero_load_latency(&self, bytes: usize, hops: u32) -> Nanos {
        let payload = carried(bytes as u64) as usize;
        let fetches = if payload > 0 { 2 } else { 1 } * self.pcie_round_trip;
        let links = u64::from(hops) * self.link_latency + self.frame_time(payload);
        let cards = self.card_send + self.card_receive + 2 * self.pcie_time(payload);
        self.host_post + fetches + cards + links + self.pcie_round_trip / 2 + self.host_poll
    }
}

/// The payload of a transfer of `bytes`. A small one rides in the header.
pub(crate) fn carried(bytes: u64) -> u64 {
    if bytes > INLINE_BYTES as u64 { bytes } else { 0 }
}

/// How many packets a transfer of `bytes` takes.
pub(crate) fn packets(bytes: u64) -> u64 {
    bytes.div_ceil(MAX_PAYLOAD as u64).max(1)
}

pub(crate) fn frame_words(payload: usize) -> u16 {
    Route::data(Node(0), Node(0), Class::Request, payload).words()
}

/// Nothing takes less than the clock's step.
pub(crate) fn time_at(bytes: u64, rate: f64) -> Nanos {
    ((bytes as f64 / rate).round() as Nanos).max(1)
}

impl Key {
    fn check(&self, number: f64) -> Result<()> {
        let [given, least, most] =
            [number, *self.range.start(), *self.range.end()].map(|it| self.units.write(it));
        ensure!(self.range.contains(&number), "{given} is not from {least} to {most}");
        Ok(())
    }
}

fn names() -> String {
    BUILT_IN.map(|(name, _)| name).join(", ")
}

fn unknown(name: &str) -> Error {
    let keys: Vec<_> = KEYS.iter().map(|key| key.name).collect();
    let section = name.split_inclusive('.').next().unwrap_or_default();
    let near: Vec<_> = keys.iter().copied().filter(|key| key.starts_with(section)).collect();
    let known =
        if near.is_empty() { [&["name", "base", "fabric"], &keys[..]].concat() } else { near };
    Error(format!("unknown key: write one of {}", known.join(", ")))
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The values by their whole keys, in lower case.
fn entries(text: &str) -> Result<BTreeMap<String, Value>> {
    let table: Table = text.parse().map_err(|cause| Error(format!("{cause}").trim().into()))?;
    let mut entries = BTreeMap::new();
    for (name, value) in table {
        let members = match value {
            Value::Table(section) => {
                section.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)).collect()
            }
            value => vec![(name, value)],
        };
        for (name, value) in members {
            ensure!(
                entries.insert(name.to_lowercase(), value).is_none(),
                "`{name}` is given twice"
            );
        }
    }
    Ok(entries)
}

impl FromStr for Profile {
    type Err = Error;

    /// What the text leaves out comes from the built-in profile that its `base` names.
    fn from_str(toml: &str) -> Result<Profile> {
        let mut entries = entries(toml)?;
        ensure!(!entries.is_empty(), "it sets nothing");
        let name = entries.remove("base").map_or(BUILT_IN[0].0.into(), |base| text(&base));
        let base = Profile::built_in(&name)
            .ok_or_else(|| Error(format!("`base`: `{name}` is not one of {}", names())))?;
        Profile { name: format!("{}, changed", base.name), ..base }.with(entries)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "name = {}\nfabric = \"{}\"", Value::from(&*self.name), self.fabric)?;
        let mut last = "";
        for (key, [_, value, basis]) in self.keys().zip(self.settings()) {
            let (section, name) = key.name.split_once('.').expect("each number is in a section");
            if std::mem::replace(&mut last, section) != section {
                writeln!(f, "\n[{section}]")?;
            }
            let (meaning, basis) = (key.meaning, Value::from(basis));
            writeln!(f, "#{meaning}\n{name} = {{ value = \"{value}\", basis = {basis} }}")?;
        }
        Ok(())
    }
}

impl FromStr for Fabric {
    type Err = Error;

    fn from_str(name: &str) -> Result<Fabric> {
        let mut all = [Fabric::Card, Fabric::Direct].into_iter();
        all.find(|fabric| fabric.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| Error(format!("`{name}` is not card or direct")))
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["card", "direct"][*self as usize])
    }
}
