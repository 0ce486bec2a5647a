//! Faults that users inject: what `--fault` means, and the seeded dice that carry it out.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use toroid_card::frame::FrameKind;
use toroid_card::{Node, Port, Torus};

/// Above this a link spends nearly all its time on retries.
const MAX_RATE: f64 = 0.5;

/// Why a fault cannot be injected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("fault `{spec}`: {problem}")]
pub struct FaultError {
    spec: String,
    problem: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    Corrupt(f64),
    Drop(f64),
    /// One link of a node, or all of them.
    Down([u32; 3], Option<Port>),
}

/// One `--fault`: `corrupt=RATE`, `drop=RATE` or `down=X,Y,Z[:PORT]`, then perhaps `@FROM[..UNTIL]`.
#[derive(Clone, Debug, PartialEq)]
pub struct FaultSpec {
    spec: String,
    effect: Effect,
    during: Range<Duration>,
}

impl FromStr for FaultSpec {
    type Err = FaultError;

    fn from_str(spec: &str) -> Result<FaultSpec, FaultError> {
        let spec = spec.trim().to_owned();
        match parse(&spec.to_ascii_lowercase()) {
            Ok((effect, during)) => Ok(FaultSpec { spec, effect, during }),
            Err(problem) => Err(FaultError { spec, problem }),
        }
    }
}

impl fmt::Display for FaultSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.spec)
    }
}

fn parse(spec: &str) -> Result<(Effect, Range<Duration>), String> {
    let (what, when) = spec.split_once('@').unwrap_or((spec, "0s"));
    let effect = match what.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
        Some(("corrupt", rate)) => Effect::Corrupt(parse_rate(rate)?),
        Some(("drop", rate)) => Effect::Drop(parse_rate(rate)?),
        Some(("down", link)) => parse_link(link)?,
        _ => return Err("write corrupt=RATE, drop=RATE or down=X,Y,Z:PORT".into()),
    };
    let moment = |text: &str| {
        humantime::parse_duration(text.trim())
            .map_err(|_| format!("`{text}` is not a time with a unit, such as 50ms"))
    };
    let during = match when.split_once("..") {
        Some((from, until)) => moment(from)?..moment(until)?,
        None => moment(when)?..Duration::MAX,
    };
    if during.is_empty() { Err("it must end after it starts".into()) } else { Ok((effect, during)) }
}

fn parse_rate(text: &str) -> Result<f64, String> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let rate = number.trim().parse().map(|number: f64| number / whole);
    rate.ok().filter(|rate| (0.0..=MAX_RATE).contains(rate)).ok_or_else(|| {
        format!("`{text}` is not a rate from 0 to {MAX_RATE}; to stop a link, use down=")
    })
}

fn parse_link(text: &str) -> Result<Effect, String> {
    let (node, port) = text.split_once(':').map_or((text, None), |(node, port)| (node, Some(port)));
    let numbers: Option<Vec<u32>> = node.split(',').map(|part| part.trim().parse().ok()).collect();
    let coords = numbers
        .and_then(|numbers| numbers.try_into().ok())
        .ok_or_else(|| format!("`{node}` is not a node's three coordinates, such as 1,0,2"))?;
    let named = |name: &str| {
        let port = Port::ALL.into_iter().find(|port| port.to_string() == name.trim());
        port.ok_or_else(|| format!("`{name}` is not a port: write +x, -x, +y, -y, +z or -z"))
    };
    Ok(Effect::Down(coords, port.map(named).transpose()?))
}

/// The faults of one job, checked against its torus. Times count from the job's start.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    damage: Vec<FaultSpec>,
    /// Each link that goes down, once by each of its ends.
    outages: Vec<((Node, Port), Range<Duration>)>,
    seed: u64,
}

impl Faults {
    /// Refuses a fault that names a link which `torus` does not have.
    pub fn new(torus: Torus, faults: &[FaultSpec], seed: u64) -> Result<Faults, FaultError> {
        let mut plan = Faults { seed, ..Faults::default() };
        for fault in faults {
            let Effect::Down(coords, named) = fault.effect else {
                plan.damage.push(fault.clone());
                continue;
            };
            let lacks = |what| FaultError {
                spec: fault.spec.clone(),
                problem: format!("a {torus} torus has no such {what}"),
            };
            let node = torus.node_at(coords).ok_or_else(|| lacks("node"))?;
            let ends: Vec<_> = Port::ALL
                .into_iter()
                .filter(|&port| named.is_none_or(|named| named == port))
                .filter_map(|port| {
                    Some([(node, port), (torus.neighbor(node, port)?, port.opposite())])
                })
                .flatten()
                .collect();
            if ends.is_empty() {
                return Err(lacks("link: a dimension of extent 1 has no cables"));
            }
            plan.outages.extend(ends.into_iter().map(|end| (end, fault.during.clone())));
        }
        Ok(plan)
    }

    /// The faults that `node` feels.
    pub fn at(&self, node: Node) -> Faults {
        let outages = self.outages.iter().filter(|((end, _), _)| *end == node).cloned().collect();
        Faults { damage: self.damage.clone(), outages, seed: self.seed }
    }

    /// Both ends of every link that is down at `now`.
    pub fn down_at(&self, now: Duration) -> impl Iterator<Item = (Node, Port)> {
        self.outages.iter().filter(move |(_, during)| during.contains(&now)).map(|(end, _)| *end)
    }

    /// The first moment after `now` at which a fault starts or ends.
    pub fn next_change(&self, now: Duration) -> Option<Duration> {
        let damage = self.damage.iter().map(|fault| &fault.during);
        let spans = damage.chain(self.outages.iter().map(|(_, during)| during));
        let moments = spans.flat_map(|during| [during.start, during.end]);
        moments.filter(|&moment| now < moment && moment < Duration::MAX).min()
    }

    /// The dice for the frames that `node` sends on `port`.
    pub fn injector(&self, node: Node, port: Port) -> Injector {
        let link = u64::from(node.0) << 3 | port.index() as u64;
        let mut seeds =
            fastrand::Rng::with_seed(fastrand::Rng::with_seed(self.seed).u64(..) ^ link);
        Injector([seeds.fork(), seeds.fork()])
    }

    /// What becomes of a frame that is sent at `now`. Of two rates of one kind, the higher holds.
    #[inline]
    pub fn fate(&self, injector: &mut Injector, kind: FrameKind, now: Duration) -> Fate {
        if self.damage.is_empty() {
            return Fate::Intact;
        }
        let dice = &mut injector.0[usize::from(kind == FrameKind::Data)];
        let (drop, corrupt, bit) = (dice.f64(), dice.f64(), dice.u32(..));
        let active = self.damage.iter().filter(|fault| fault.during.contains(&now));
        let fates = active.map(|fault| match fault.effect {
            Effect::Drop(rate) if drop < rate => Fate::Dropped,
            Effect::Corrupt(rate) if corrupt < rate => Fate::Corrupted(bit),
            _ => Fate::Intact,
        });
        fates.max().unwrap_or(Fate::Intact)
    }
}

/// The dice of one direction of one link. Packets have their own, so that the fate of the `n`th
/// does not depend on how many status frames timing put before it.
#[derive(Clone, Debug)]
pub struct Injector([fastrand::Rng; 2]);

/// What a cable does to a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It arrives as sent.
    Intact,
    /// It arrives with this bit, modulo its length, flipped.
    Corrupted(u32),
    /// It never arrives.
    Dropped,
}
