//! Makes a context's cables, makes them again when they break, and decides who is dead.
//!
//! Each context keeps a cable to the next live peer, so every peer is watched by one other whatever
//! the program does. News of a death goes down every cable.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind::{ConnectionRefused, PermissionDenied, TimedOut, WouldBlock};
use std::io::{self, Write};
use std::mem::{MaybeUninit, replace, take};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags};
use rustix::io::Errno;
use toroid_card::Class;
use zerocopy::IntoBytes;

use super::cable::{Cable, Line, SharedCable};
use super::door::{DOOR, Door};
use super::handshake::{Claim, Greeting, NO_ROOM, Nonce, random};
use super::queue::Window;
use super::socket::{Socket, lacks_descriptors};
use super::stream::Stream;
use super::{Network, Plug};

/// How long a host has to take a call. Its rank may then take as long as it likes to answer.
const RING_TIME: Duration = Duration::from_secs(1);

/// A lone cable is read without asking `epoll`, which is then asked once in so many polls.
const DOOR_POLLS: u32 = 64;

pub(super) struct Switchboard {
    pub epoll: Arc<OwnedFd>,
    pub door: Door,
    pub plugs: Vec<Plug>,
    /// Peers on other hosts whose first packet has come.
    pub callers: Vec<u32>,
    /// Deaths that the context's owner has not been told of.
    pub unmourned: Vec<u32>,
    /// A poll has moved something since this was last cleared.
    pub has_polled_traffic: bool,
    /// A cable has starved, and the engine must sweep again to find that out.
    has_starved: bool,
    own: u32,
    patience: Duration,
    cables: BTreeMap<u32, SharedCable>,
    dead: BTreeSet<u32>,
    polls: u32,
}

impl Switchboard {
    pub fn new(network: Network) -> io::Result<Switchboard> {
        let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
        Ok(Switchboard {
            door: Door::open(network.address, epoll.clone())?,
            epoll,
            plugs: Vec::new(),
            callers: Vec::new(),
            unmourned: Vec::new(),
            has_polled_traffic: false,
            has_starved: false,
            own: 0,
            patience: network.patience,
            cables: BTreeMap::new(),
            dead: BTreeSet::new(),
            polls: 0,
        })
    }

    pub fn start(&mut self, own: u32) {
        self.own = own;
        self.watch_next();
    }

    /// Sends what it can of what is held, and hangs up on everyone for good.
    pub fn stop(&mut self) {
        self.door.close();
        for cable in take(&mut self.cables).values() {
            let mut cable = cable.lock();
            cable.flush();
            cable.line = Line::Dead;
        }
    }

    pub fn is_near(&self, peer: u32) -> bool {
        self.plugs[peer as usize].host == self.plugs[self.own as usize].host
    }

    /// The cable to a peer, which is dialled if it is new.
    pub fn connect(&mut self, peer: u32) -> SharedCable {
        let cable = self.cable(peer);
        self.tend(&cable);
        cable
    }

    fn cable(&mut self, peer: u32) -> SharedCable {
        let peers = self.plugs.len();
        let new = || SharedCable::new(peer, Stream::new(Window::for_job(peers), peers as u32));
        let cable = self.cables.entry(peer).or_insert_with(new);
        if self.dead.contains(&peer) {
            cable.lock().line = Line::Dead;
        }
        cable.clone()
    }

    pub fn recall_replies(&self) {
        for cable in self.cables.values() {
            cable.lock().stream.outboxes[Class::Reply as usize].copy_loans();
        }
    }

    fn watch_next(&mut self) {
        let mut others = (self.own + 1..self.plugs.len() as u32).chain(0..self.own);
        if let Some(next) = others.find(|peer| !self.dead.contains(peer)) {
            self.cable(next);
        }
    }

    /// Writes and reads, unless the engine has packets in hand. Returns whether anything moved.
    pub fn poll(&mut self) -> bool {
        self.polls = self.polls.wrapping_add(1);
        let is_lone = self.cables.len() == 1 && !self.polls.is_multiple_of(DOOR_POLLS);
        let (mut moved, mut must_ask) = (false, self.polls.is_multiple_of(DOOR_POLLS));
        let mut has_work = false;
        for cable in self.cables.values() {
            let mut cable = cable.lock();
            if cable.is_known && cable.has_work() {
                has_work = true;
                continue;
            }
            moved |= cable.end_burst();
            if is_lone && cable.is_known && matches!(cable.line, Line::Up(_)) {
                moved |= cable.receive();
            } else {
                must_ask = true;
            }
        }
        let is_turn = !has_work || self.polls.is_multiple_of(DOOR_POLLS);
        moved |= must_ask && is_turn && self.serve_ready();
        self.has_polled_traffic |= moved;
        moved
    }

    /// Does everything that is due. Returns whether anything moved, and whether a clock is running.
    pub fn sweep(&mut self) -> (bool, bool) {
        let mut moved = self.serve_ready();
        let (mut waiting, mut next) = (self.door.sweep(), 0);
        while let Some((&peer, cable)) = self.cables.range(next..).next() {
            let cable = cable.clone();
            self.tend(&cable);
            let mut cable = cable.lock();
            moved |= cable.end_burst();
            waiting |= match cable.line {
                Line::Up(_) => cable.failure.is_none() && cable.stream.has_output(),
                Line::Down(_) | Line::Dialling(..) => true,
                Line::Dead => false,
            };
            next = peer + 1;
        }
        // A death may have left news for cables that had had their turn.
        (moved | take(&mut self.has_starved), waiting || !self.unmourned.is_empty())
    }

    fn serve_ready(&mut self) -> bool {
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 32];
        let now = Some(&Timespec { tv_sec: 0, tv_nsec: 0 });
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, now) else { return false };
        let mut moved = false;
        for event in events {
            moved |= match event.data.u64() {
                DOOR => self.answer_door(),
                peer => self.serve(peer as u32),
            };
        }
        moved
    }

    fn serve(&mut self, peer: u32) -> bool {
        let Some(shared) = self.cables.get(&peer).cloned() else { return false };
        let mut cable = shared.lock();
        if let Line::Dialling(..) = cable.line {
            let outcome = self.greet(&mut cable);
            drop(cable);
            self.note_call(&shared, outcome);
            return true;
        }
        let moved = cable.receive();
        self.note_caller(&mut cable);
        moved
    }

    fn note_caller(&mut self, cable: &mut Cable) {
        if !cable.is_known && cable.stream.has_packets() && !self.is_near(cable.peer) {
            cable.is_known = true;
            self.callers.push(cable.peer);
        }
    }

    /// Acts on a cable's clock and on its news.
    fn tend(&mut self, shared: &SharedCable) {
        let mut cable = shared.lock();
        let (peer, heard) = (cable.peer, take(&mut cable.stream.heard));
        let outcome = match &cable.line {
            Line::Down(due) if *due <= Instant::now() => {
                Socket::dial(self.plugs[peer as usize].socket_address(), &self.epoll, peer.into())
                    .map(|it| cable.line = Line::Dialling(Greeting::new(it, None), Instant::now()))
            }
            Line::Dialling(call, at) if at.elapsed() > RING_TIME && !call.socket.is_connected() => {
                Err(TimedOut.into())
            }
            _ => Ok(()),
        };
        drop(cable);
        self.note_call(shared, outcome);
        heard.into_iter().for_each(|peer| self.condemn(peer));
    }

    /// Takes this end's call as far as it goes.
    fn greet(&self, cable: &mut Cable) -> io::Result<()> {
        let Line::Dialling(call, _) = &mut cable.line else { return Ok(()) };
        if call.challenge.is_none() {
            let (theirs, nonce) = (call.read()?, random()?);
            let positions = cable.stream.interrupt();
            self.prove(call, &theirs, Claim { from: self.own, to: cable.peer, nonce, positions })?;
            call.challenge = Some(nonce);
        }
        let claim = call.check(&self.plugs[0].secret, self.own)?;
        if claim.nonce == NO_ROOM {
            return Err(Errno::MFILE.into());
        }
        match replace(&mut cable.line, Line::Dead) {
            Line::Dialling(call, _) if claim.from == cable.peer => self.open(cable, call, claim),
            _ => Err(PermissionDenied.into()),
        }
    }

    fn prove(&self, call: &mut Greeting, challenge: &Nonce, claim: Claim) -> io::Result<()> {
        call.socket.write_all(claim.sign(&self.plugs[0].secret, challenge).as_bytes())
    }

    fn open(&self, cable: &mut Cable, call: Greeting, claim: Claim) -> io::Result<()> {
        cable.stream.resume(claim.positions)?;
        cable.stream.to_tell = self.dead.iter().copied().collect();
        (cable.failing_since, cable.starving_since) = (None, None);
        (cable.line, cable.has_connected) = (Line::Up(call.socket), true);
        cable.flush();
        Ok(())
    }

    /// After a failed call: a host that refuses it has lost that rank, and one that has taken none
    /// for too long has lost them all. One failure is never enough, as this rank may have been stopped.
    fn note_call(&mut self, shared: &SharedCable, outcome: io::Result<()>) {
        let Some(error) = outcome.err().filter(|error| error.kind() != WouldBlock) else { return };
        let mut cable = shared.lock();
        if lacks_descriptors(&error) {
            self.has_starved |= cable.starve();
            return;
        }
        let is_overdue = cable.failing_since.is_some_and(|since| since.elapsed() > self.patience);
        cable.failing_since.get_or_insert_with(Instant::now);
        cable.hang_up();
        let peer = cable.peer;
        drop(cable);
        if error.kind() == ConnectionRefused || is_overdue && self.is_near(peer) {
            self.condemn(peer);
        } else if is_overdue {
            let host = self.plugs[peer as usize].host;
            for peer in 0..self.plugs.len() {
                if self.plugs[peer].host == host {
                    self.condemn(peer as u32);
                }
            }
        }
    }

    fn condemn(&mut self, peer: u32) {
        if peer == self.own || !self.dead.insert(peer) {
            return;
        }
        if let Some(cable) = self.cables.get(&peer).cloned() {
            let mut cable = cable.lock();
            // What it sent before it went is still delivered.
            let reads = cable.stream.window.0 / 1024;
            (0..reads).take_while(|_| cable.receive()).count();
            self.note_caller(&mut cable);
            cable.line = Line::Dead;
        }
        self.cables.values().for_each(|cable| cable.lock().stream.to_tell.push(peer));
        self.unmourned.push(peer);
        self.watch_next();
    }

    /// Returns whether a peer got in.
    fn answer_door(&mut self) -> bool {
        let proven = self.door.answer(&self.plugs[0].secret, self.own);
        let admitted = proven.into_iter().fold(false, |any, (call, it)| self.admit(call, it) | any);
        // At once, or the program's next file would take the spare's place.
        self.door.has_room();
        admitted
    }

    fn admit(&mut self, mut call: Greeting, claim: Claim) -> bool {
        if claim.from as usize >= self.plugs.len() {
            return false;
        }
        let shared = self.cable(claim.from);
        let mut cable = shared.lock();
        match &cable.line {
            Line::Dead if cable.has_starved() => {}
            Line::Dead => return false,
            // When both have dialled, the call of the lower index stands.
            Line::Dialling(own, _) if self.own < claim.from && own.socket.is_connected() => {
                return false;
            }
            _ => cable.hang_up(),
        }
        let has_room = !cable.has_starved() && self.door.has_room();
        let nonce = if has_room { Nonce::default() } else { NO_ROOM };
        let positions = cable.stream.interrupt();
        let answer = Claim { from: self.own, to: claim.from, nonce, positions };
        call.socket.rename(claim.from.into()).is_ok()
            && self.prove(&mut call, &claim.nonce, answer).is_ok()
            && has_room
            && self.open(&mut cable, call, claim).is_ok()
    }
}
