//! The channel to each peer, opened on first use.

use toroid_rdma::{Buffer, BufferId, Endpoint, Error, Permission, Rank, Result};

use super::channel::{Channel, Tag};

const SLOT: usize = size_of::<BufferId>();

#[derive(Default)]
struct Peer {
    channel: Option<Box<Channel>>,
    is_dirty: bool,
    loss: Option<Error>,
}

pub struct Peers {
    peers: Vec<Peer>,
    /// Those whose channels have something to send.
    dirty: Vec<Rank>,
    /// Each peer leaves the id of its ring in its own slot here.
    door: Buffer,
    doors: Vec<BufferId>,
}

impl Peers {
    /// Every rank calls it.
    pub fn new(endpoint: &Endpoint) -> Result<Peers> {
        let door = endpoint.alloc(endpoint.size() as usize * SLOT)?;
        let doors = endpoint.allgather(&endpoint.register(&door, Permission::ReadWrite)?)?;
        let peers = doors.iter().map(|_| Peer::default()).collect();
        Ok(Peers { peers, dirty: Vec::new(), door, doors })
    }

    #[inline(always)]
    pub fn open(&mut self, endpoint: &Endpoint, rank: Rank) -> Result<()> {
        if self.peers[rank.index()].channel.is_some() { Ok(()) } else { self.greet(endpoint, rank) }
    }

    #[cold]
    fn greet(&mut self, endpoint: &Endpoint, rank: Rank) -> Result<()> {
        let channel = Channel::open(endpoint)?;
        let id: [u8; SLOT] = zerocopy::transmute!(channel.inbox_id);
        let slot = (endpoint.rank().index() * SLOT) as u64;
        endpoint.put(&id, self.doors[rank.index()], slot, Tag::Hello.options())?;
        self.peers[rank.index()].channel = Some(Box::new(channel));
        Ok(())
    }

    pub fn hear_hello(&mut self, endpoint: &Endpoint, rank: Rank) -> Result<()> {
        self.open(endpoint, rank)?;
        self.channel(rank).remote = Some(self.door.load(rank.index() * SLOT));
        Ok(())
    }

    pub fn channel(&mut self, rank: Rank) -> &mut Channel {
        self.peers[rank.index()].channel.as_mut().expect("it is opened before any record")
    }

    /// The channel, which the next `flush` will visit.
    pub fn writer(&mut self, rank: Rank) -> &mut Channel {
        if !std::mem::replace(&mut self.peers[rank.index()].is_dirty, true) {
            self.dirty.push(rank);
        }
        self.channel(rank)
    }

    pub fn have_unsent(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// Sends what there is room for, up to the first peer that cannot be reached.
    pub fn flush(&mut self, endpoint: &Endpoint) -> Result<(), (Rank, Error)> {
        for index in (0..self.dirty.len()).rev() {
            let rank = self.dirty[index];
            let outcome = if self.loss(rank).is_some() {
                Ok(true)
            } else {
                self.channel(rank).flush(endpoint)
            };
            if outcome.map_err(|error| (rank, error))? {
                self.peers[self.dirty.swap_remove(index).index()].is_dirty = false;
            }
        }
        Ok(())
    }

    /// Why a peer can no longer be reached.
    pub fn loss(&self, rank: Rank) -> Option<&Error> {
        self.peers[rank.index()].loss.as_ref()
    }

    pub fn lose(&mut self, rank: Rank, cause: Error) {
        self.peers[rank.index()].loss.get_or_insert(cause);
    }
}
